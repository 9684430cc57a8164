#include "server/rpc/service.h"

namespace tensord {
namespace {

Task<absl::Status> HandleUnknown(Service& /*service*/, Call& /*call*/) {
  co_return absl::UnimplementedError("there is no such method; reflection lists the services");
}

constexpr auto kMethods = std::to_array<Method>({
    {"/tensord.v1.TensorService/Run", "Run", HandleRun},
    {"/tensord.v1.TensorService/RunStream", "RunStream", HandleRunStream},
    {"/tensord.v1.TensorService/PutTensor", "PutTensor", HandlePutTensor},
    {"/tensord.v1.TensorService/GetTensor", "GetTensor", HandleGetTensor},
    {"/tensord.v1.TensorService/ListTensors", "ListTensors", HandleListTensors},
    {"/tensord.v1.TensorService/DeleteTensors", "DeleteTensors", HandleDeleteTensors},
    {"/tensord.v1.TensorService/LoadProgram", "LoadProgram", HandleLoadProgram},
    {"/tensord.v1.TensorService/ListPrograms", "ListPrograms", HandleListPrograms},
    {"/tensord.v1.TensorService/UnloadProgram", "UnloadProgram", HandleUnloadProgram},
    {"/tensord.v1.TensorService/ReloadModels", "ReloadModels", HandleReloadModels},
    {"/tensord.v1.TensorService/ListModels", "ListModels", HandleListModels},
    {"/tensord.v1.TensorService/ListOps", "ListOps", HandleListOps},
    {"/tensord.v1.TensorService/GetServerInfo", "GetServerInfo", HandleGetServerInfo},
    {"/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", "ServerReflectionInfo",
     HandleReflection},
    {"/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", "ServerReflectionInfo",
     HandleReflection},
    {"", "unknown", HandleUnknown},
});

}  // namespace

absl::Span<const Method> Methods() { return kMethods; }

Gauges ReadGauges(const Scheduler::Parts& parts) {
  const Store::Totals totals = parts.store.totals();
  Gauges gauges{.waiting_for_memory = parts.admission.waiting(),
                .resident_tensors = totals.tensors,
                .resident_bytes = totals.bytes};
  const Device& cpu = *parts.placement.cpu().device;
  DeviceStats host = cpu.stats();
  host.memory_bytes = parts.admission.limit();
  host.memory_used_bytes = parts.admission.used();
  gauges.devices.push_back({.name = cpu.name(), .description = cpu.description(), .stats = host});
  for (const Accelerator* gpu : parts.placement.gpus()) {
    gauges.devices.push_back({.name = gpu->name(),
                              .description = gpu->description(),
                              .is_gpu = true,
                              .stats = gpu->stats()});
  }
  return gauges;
}

}  // namespace tensord
