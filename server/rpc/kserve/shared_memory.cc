// Triton's calls on regions of shared memory.
#include <algorithm>

#include "inference/grpc_service.pb.h"
#include "server/rpc/kserve/methods.h"
#include "server/rpc/messages.h"
#include "server/rpc/regions.h"

namespace tensord::kserve {
namespace {

// Those of that name, or all if it is empty.
std::vector<Regions::Request> Registered(const Service& service, Call& call,
                                         const std::string& name) {
  std::vector<Regions::Request> regions = service.regions.ListRegistered(call.caller().scope.space);
  std::erase_if(regions, [&](const auto& region) { return !name.empty() && region.name != name; });
  return regions;
}

absl::Status NoSuchRegion(std::string_view name) {
  return MakeError(absl::StatusCode::kNotFound, "REGION_NOT_FOUND", name,
                   absl::StrCat("there is no region ", Quote(name), " of shared memory"));
}

}  // namespace

Task<absl::Status> HandleSystemSharedMemoryRegister(Service& service, Call& call) {
  TD_CO_RETURN_IF_ERROR(service.regions.CheckOn());
  inference::SystemSharedMemoryRegisterRequest request;
  TD_CO_RETURN_IF_ERROR((co_await ReceiveFirst(service, call, request)).status());
  if (request.name().empty()) co_return Invalid("the region's name is empty");
  co_await MoveTo(service.workers());
  const Regions::Request region{request.name(), request.key(), request.offset(),
                                request.byte_size()};
  TD_CO_RETURN_IF_ERROR(service.regions.Add(call.caller(), region).status());
  call.WriteLast({});
  co_return absl::OkStatus();
}

Task<absl::Status> HandleSystemSharedMemoryStatus(Service& service, Call& call) {
  inference::SharedMemoryRequest request;
  TD_CO_RETURN_IF_ERROR((co_await ReceiveFirst(service, call, request)).status());
  inference::SystemSharedMemoryStatusResponse response;
  for (const Regions::Request& region : Registered(service, call, request.name())) {
    auto& status = (*response.mutable_regions())[region.name];
    status.set_name(region.name);
    status.set_key(region.file);
    status.set_offset(region.offset);
    status.set_byte_size(region.size.value_or(0));
  }
  if (!request.name().empty() && response.regions().empty()) co_return NoSuchRegion(request.name());
  call.WriteLast(Serialize(response));
  co_return absl::OkStatus();
}

// Triton too takes the removal of a region that it does not have.
Task<absl::Status> HandleSystemSharedMemoryUnregister(Service& service, Call& call) {
  inference::SharedMemoryRequest request;
  TD_CO_RETURN_IF_ERROR((co_await ReceiveFirst(service, call, request)).status());
  co_await MoveTo(service.workers());
  for (const Regions::Request& region : Registered(service, call, request.name())) {
    service.regions.Remove(call.caller().scope.space, region.name);
  }
  call.WriteLast({});
  co_return absl::OkStatus();
}

Task<absl::Status> HandleCudaSharedMemoryRegister(Service& /*service*/, Call& /*call*/) {
  co_return absl::UnimplementedError(
      "this server has no CUDA shared memory; use system shared memory, or send the tensors");
}

Task<absl::Status> HandleCudaSharedMemoryStatus(Service& service, Call& call) {
  inference::SharedMemoryRequest request;
  TD_CO_RETURN_IF_ERROR((co_await ReceiveFirst(service, call, request)).status());
  if (!request.name().empty()) co_return NoSuchRegion(request.name());
  call.WriteLast({});
  co_return absl::OkStatus();
}

Task<absl::Status> HandleCudaSharedMemoryUnregister(Service& service, Call& call) {
  inference::SharedMemoryRequest request;
  TD_CO_RETURN_IF_ERROR((co_await ReceiveFirst(service, call, request)).status());
  call.WriteLast({});
  co_return absl::OkStatus();
}

}  // namespace tensord::kserve
