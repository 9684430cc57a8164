#include "server/rpc/service.h"

#include "server/rpc/kserve/methods.h"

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
    {"/tensord.v1.TensorService/ShareMemory", "ShareMemory", HandleShareMemory},
    {"/tensord.v1.TensorService/ListOps", "ListOps", HandleListOps},
    {"/tensord.v1.TensorService/GetServerInfo", "GetServerInfo", HandleGetServerInfo},
    {"/inference.GRPCInferenceService/ModelInfer", "ModelInfer", kserve::HandleModelInfer},
    {"/inference.GRPCInferenceService/ModelStreamInfer", "ModelStreamInfer",
     kserve::HandleModelStreamInfer},
    {"/inference.GRPCInferenceService/ServerLive", "ServerLive", kserve::HandleServerLive},
    {"/inference.GRPCInferenceService/ServerReady", "ServerReady", kserve::HandleServerReady},
    {"/inference.GRPCInferenceService/ModelReady", "ModelReady", kserve::HandleModelReady},
    {"/inference.GRPCInferenceService/ServerMetadata", "ServerMetadata",
     kserve::HandleServerMetadata},
    {"/inference.GRPCInferenceService/ModelMetadata", "ModelMetadata", kserve::HandleModelMetadata},
    {"/inference.GRPCInferenceService/ModelConfig", "ModelConfig", kserve::HandleModelConfig},
    {"/inference.GRPCInferenceService/ModelStatistics", "ModelStatistics",
     kserve::HandleModelStatistics},
    {"/inference.GRPCInferenceService/RepositoryIndex", "RepositoryIndex",
     kserve::HandleRepositoryIndex},
    {"/inference.GRPCInferenceService/RepositoryModelLoad", "RepositoryModelLoad",
     kserve::HandleRepositoryModelLoad},
    {"/inference.GRPCInferenceService/RepositoryModelUnload", "RepositoryModelUnload",
     kserve::HandleRepositoryModelUnload},
    {"/inference.GRPCInferenceService/SystemSharedMemoryStatus", "SystemSharedMemoryStatus",
     kserve::HandleSystemSharedMemoryStatus},
    {"/inference.GRPCInferenceService/SystemSharedMemoryRegister", "SystemSharedMemoryRegister",
     kserve::HandleSystemSharedMemoryRegister},
    {"/inference.GRPCInferenceService/SystemSharedMemoryUnregister", "SystemSharedMemoryUnregister",
     kserve::HandleSystemSharedMemoryUnregister},
    {"/inference.GRPCInferenceService/CudaSharedMemoryStatus", "CudaSharedMemoryStatus",
     kserve::HandleCudaSharedMemoryStatus},
    {"/inference.GRPCInferenceService/CudaSharedMemoryRegister", "CudaSharedMemoryRegister",
     kserve::HandleCudaSharedMemoryRegister},
    {"/inference.GRPCInferenceService/CudaSharedMemoryUnregister", "CudaSharedMemoryUnregister",
     kserve::HandleCudaSharedMemoryUnregister},
    {"/inference.GRPCInferenceService/TraceSetting", "TraceSetting", kserve::HandleTraceSetting},
    {"/inference.GRPCInferenceService/LogSettings", "LogSettings", kserve::HandleLogSettings},
    {"/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", "ServerReflectionInfo",
     HandleReflection},
    {"/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", "ServerReflectionInfo",
     HandleReflection},
    {"", "unknown", HandleUnknown},
});

}  // namespace

absl::Span<const Method> Methods() { return kMethods; }

absl::StatusOr<FairCount::Part> CountStream(Service& service, const Caller& caller) {
  if (FairCount::Part part = service.streams.TryTake(caller.client)) return part;
  return MakeError(absl::StatusCode::kUnavailable, "OVERLOADED", "max-streams",
                   absl::StrCat("the server is overloaded: this client can have no more of the ",
                                service.streams.limit(),
                                " streams that may be open (--max-streams); try again later"));
}

absl::StatusOr<FairCount::Part> RoomToSwell(Service& service, const Caller& caller, size_t bytes) {
  if (FairCount::Part part = service.swollen.TryTake(caller.client, bytes)) return part;
  return MakeError(
      absl::StatusCode::kUnavailable, "OVERLOADED", "max-receive-memory",
      absl::StrCat("the server is overloaded: this client can have no more of the ",
                   FormatBytes(service.swollen.limit()), " for messages that swell when they are ",
                   "inflated or parsed (half of --max-receive-memory); try again later"));
}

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
