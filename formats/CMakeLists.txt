file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cc)
list(FILTER sources EXCLUDE REGEX "^files/")

# What tensorctl shares with the server, free of the engine and of gRPC.
set(basic ${sources})
list(FILTER basic INCLUDE REGEX "^(decimal|input_file|json|safetensors)\\.cc$")
add_library(tensord_basic_formats ${basic})
target_link_libraries(tensord_basic_formats PUBLIC tensord_tensor protobuf::libprotobuf)

list(REMOVE_ITEM sources ${basic})
add_library(tensord_formats ${sources})
target_link_libraries(tensord_formats
  PUBLIC tensord_basic_formats tensord_runtime tensord_protos
  PRIVATE tensord_onnx_protos tensord_ops)

add_subdirectory(files)
