# A process has one registry of protobuf's, and aborts if a file or a name comes twice. So that a
# program may have stubs of its own, the library's messages are those of protos/ in another package.
set(renamed ${CMAKE_CURRENT_BINARY_DIR}/renamed)
add_library(tensord_client_protos STATIC)
foreach(name status tensor_service)
  set(original ${PROJECT_SOURCE_DIR}/protos/tensord/v1/${name}.proto)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${original})
  file(READ ${original} text)
  string(REPLACE "package tensord.v1;" "package tensord.client.v1;" text "${text}")
  file(CONFIGURE OUTPUT ${renamed}/tensord/client/v1/${name}.proto CONTENT "@text@" @ONLY)
  target_sources(tensord_client_protos PRIVATE ${renamed}/tensord/client/v1/${name}.proto)
endforeach()
protobuf_generate(TARGET tensord_client_protos IMPORT_DIRS ${renamed} PROTOC_OUT_DIR ${renamed})
target_include_directories(tensord_client_protos SYSTEM PUBLIC ${renamed})
target_link_libraries(tensord_client_protos PUBLIC protobuf::libprotobuf)
tensord_compile_quickly(tensord_client_protos)

# tensorctl links these objects, so that it is one file; other programs get the shared library,
# which keeps gRPC, protobuf and Abseil to itself.
add_library(tensord_client_objects OBJECT
  call.cc channel.cc client_connect.cc client_programs.cc client_runs.cc client_server.cc
  messages_read.cc messages_write.cc notes.cc placement.cc region_pool.cc resolve.cc routing.cc
  shared_memory.cc tensor.cc transfer.cc)
target_include_directories(tensord_client_objects PUBLIC include)
target_link_libraries(tensord_client_objects
  PRIVATE tensord_client_protos tensord_tensor gRPC::grpc++ absl::random_random)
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
