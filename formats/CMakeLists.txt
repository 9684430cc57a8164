file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
add_library(tensord_formats ${sources})
target_link_libraries(tensord_formats
  PUBLIC tensord_runtime tensord_protos
  PRIVATE tensord_onnx_protos tensord_ops)
