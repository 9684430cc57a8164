add_executable(tensord-load channel.cc devices.cc load.cc rounds.cc serving.cc ../update/update.cc)
target_link_libraries(tensord-load PRIVATE tensord_protos gRPC::grpc++ absl::str_format)

if(NOT TENSORD_SANITIZE)
  add_executable(tensord-echo echo.cc)
  target_link_libraries(tensord-echo PRIVATE tensord_allocator gRPC::grpc++)
endif()
