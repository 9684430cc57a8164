# Messages only: the server uses gRPC's generic API and needs no service stubs.
function(tensord_protos name)
  add_library(${name} ${ARGN})
  protobuf_generate(TARGET ${name} IMPORT_DIRS ${CMAKE_CURRENT_SOURCE_DIR})
  target_include_directories(${name} SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(${name} PUBLIC protobuf::libprotobuf)
endfunction()

tensord_protos(tensord_protos tensord/v1/status.proto tensord/v1/tensor_service.proto)
tensord_protos(tensord_onnx_protos tensord/onnx/v1/model.proto)
tensord_protos(tensord_triton_protos tensord/triton/v1/config.proto)
tensord_protos(tensord_grpc_protos
  grpc/health/v1/health.proto
  grpc/reflection/v1/reflection.proto
  grpc/reflection/v1alpha/reflection.proto
  inference/grpc_service.proto)
