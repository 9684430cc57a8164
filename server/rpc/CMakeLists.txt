add_library(tensord_rpc
  describe.cc grpc_call.cc messages.cc program_run.cc programs.cc reflection.cc reply.cc
  rpc_server.cc runs.cc service.cc stream_call.cc tensors.cc wire_run.cc)
# Reflection serves descriptors that no code refers to, so their library is linked whole.
target_link_libraries(tensord_rpc
  PUBLIC tensord_schedule tensord_telemetry
  PRIVATE tensord_formats gRPC::grpc++ $<LINK_LIBRARY:WHOLE_ARCHIVE,tensord_grpc_protos>)
