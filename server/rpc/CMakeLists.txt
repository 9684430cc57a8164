file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
add_library(tensord_rpc ${sources})
# Reflection serves descriptors that no code refers to, so their library is linked whole.
target_link_libraries(tensord_rpc
  PUBLIC tensord_access tensord_durable tensord_models tensord_telemetry
  PRIVATE tensord_formats gRPC::grpc gRPC::grpc++ ZLIB::ZLIB
          $<LINK_LIBRARY:WHOLE_ARCHIVE,tensord_grpc_protos>)
