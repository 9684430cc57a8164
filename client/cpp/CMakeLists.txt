# tensorctl links these objects, so that it is one file; other programs get the shared library,
# which keeps gRPC, protobuf and Abseil to itself.
add_library(tensord_client_objects OBJECT
  call.cc channel.cc client.cc messages_read.cc messages_write.cc tensor.cc transfer.cc)
target_include_directories(tensord_client_objects PUBLIC include)
target_link_libraries(tensord_client_objects
  PRIVATE tensord_protos tensord_tensor gRPC::grpc++ absl::random_random)
tensord_compile_quickly(tensord_client_objects)

add_library(tensord_client SHARED)
add_library(tensord::client ALIAS tensord_client)
target_link_libraries(tensord_client PRIVATE tensord_client_objects)
target_link_options(tensord_client PRIVATE -Wl,--exclude-libs,ALL)
target_include_directories(tensord_client INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_compile_features(tensord_client INTERFACE cxx_std_20)
set_target_properties(tensord_client PROPERTIES
  EXPORT_NAME client
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
