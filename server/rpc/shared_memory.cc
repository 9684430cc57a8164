#include "server/rpc/shared_memory.h"

#include <set>

#include "formats/wire_read.h"
#include "formats/wire_write.h"
#include "server/rpc/messages.h"
#include "server/rpc/regions.h"

namespace tensord {
namespace {

// The regions of one ShareMemory call.
class Lease {
 public:
  Lease(Service& service, Call& call) : service_(service), call_(call) {}
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease() {
    for (const std::string& name : names_) service_.regions.Remove(space(), name);
  }

  Task<absl::Status> Serve() {
    for (;;) {
      TD_CO_RETURN_IF_ERROR(co_await Backlog(call_, kMostUnread));
      v1::ShareMemoryRequest request;
      TD_CO_ASSIGN_OR_RETURN(const std::optional<size_t> size,
                             co_await Receive(service_, call_, Call::Wait::kIdle, request));
      if (!size) co_return absl::OkStatus();
      co_await MoveTo(service_.workers());
      v1::ShareMemoryResponse response;
      const absl::Status status = Answer(request, response);
      if (!status.ok()) WriteError(status, *response.mutable_error());
      call_.Write(Serialize(response));
    }
  }

 private:
  static constexpr size_t kMostUnread = size_t{64} << 10;

  const std::string& space() const { return call_.caller().scope.space; }

  absl::Status Answer(const v1::ShareMemoryRequest& request, v1::ShareMemoryResponse& response) {
    if (request.file().empty() == request.release().empty()) {
      return Invalid("exactly one of file and release must be set");
    }
    if (request.file().empty()) {
      if (names_.erase(request.release()) == 0) {
        return MakeError(absl::StatusCode::kNotFound, "REGION_NOT_FOUND", request.release(),
                         absl::StrCat("this call has no region ", Quote(request.release())));
      }
      service_.regions.Remove(space(), request.release());
      return absl::OkStatus();
    }
    TD_ASSIGN_OR_RETURN(const Regions::Request added,
                        service_.regions.Add(call_.caller(), {.file = request.file()}));
    names_.insert(added.name);
    response.set_region(added.name);
    response.set_size_bytes(added.size.value_or(0));
    return absl::OkStatus();
  }

  Service& service_;
  Call& call_;
  std::set<std::string> names_;
};

}  // namespace

Task<absl::Status> HandleShareMemory(Service& service, Call& call) {
  TD_CO_RETURN_IF_ERROR(service.regions.CheckOn());
  TD_CO_ASSIGN_OR_RETURN(const FairCount::Part counted, CountStream(service, call.caller()));
  Lease lease(service, call);
  absl::Status status = co_await lease.Serve();
  co_await MoveTo(service.workers());  // A large region takes a while to unmap.
  co_return status;
}

absl::StatusOr<TensorHeader> ReadInputHeader(const Service& service, const Caller& caller,
                                             const v1::Tensor& message, SharedRun& shared) {
  absl::StatusOr<TensorHeader> header = ReadHeader(message);
  if (!header.ok() || !message.has_shared()) return header;
  const size_t bytes = ByteSize(header->dtype.value_or(DType::kUInt8), header->shape);
  TD_ASSIGN_OR_RETURN(SharedSpan span,
                      service.regions.Find(caller.scope.space, message.shared().region(),
                                           message.shared().offset(), bytes));
  header->shared = shared.AddInput(std::move(span));
  return header;
}

absl::Status ReadSharedOutputs(const Service& service, const Caller& caller,
                               const v1::RunRequest& request, SharedRun& shared) {
  for (int i = 0; i < request.shared_outputs_size(); ++i) {
    const v1::SharedBytes& room = request.shared_outputs(i);
    if (room.region().empty()) continue;
    absl::StatusOr<SharedSpan> span =
        service.regions.Find(caller.scope.space, room.region(), room.offset(), room.size_bytes());
    if (i < request.store_as_size() && !request.store_as(i).empty()) {
      span = Invalid("that output is in store_as, and so does not come back");
    }
    if (!span.ok()) return Within(absl::StrCat("shared_outputs[", i, "]"), span.status());
    shared.AddOutput(i, *std::move(span));
  }
  return shared.Seal();
}

void WriteShared(const Tensor& tensor, const SharedSpan& place, v1::Tensor& message) {
  WriteHeader(tensor, message);
  v1::SharedBytes& shared = *message.mutable_shared();
  shared.set_region(place.region);
  shared.set_offset(place.offset);
  shared.set_size_bytes(tensor.bytes());
}

}  // namespace tensord
