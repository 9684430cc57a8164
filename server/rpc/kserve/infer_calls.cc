// ModelInfer and ModelStreamInfer.
#include <deque>

#include "formats/wire_fields.h"
#include "server/rpc/kserve/inference.h"
#include "server/rpc/kserve/methods.h"
#include "server/schedule/line.h"

namespace tensord::kserve {
namespace {

using inference::ModelStreamInferResponse;

auto NextMessage(Call& call) {
  return Await<Call::Received>(
      [&call](auto done) { call.Read(Call::Wait::kIdle, std::move(done)); });
}

absl::Cord StreamReply(absl::Cord response) {
  absl::Cord reply;
  AppendField(reply, ModelStreamInferResponse::kInferResponseFieldNumber, std::move(response));
  return reply;
}

absl::Cord StreamError(const absl::Status& status, const Inference& inference) {
  ModelStreamInferResponse reply;
  reply.set_error_message(
      absl::StrCat(absl::StatusCodeToString(status.code()), ": ", status.message()));
  *reply.mutable_infer_response() = inference.Heading();
  return Serialize(reply);
}

// Runs the requests of a stream side by side, so that they may be joined into batches, and sends
// the replies in the order of the requests, as Triton's clients expect.
class Stream {
 public:
  Stream(Service& service, Call& call)
      : service_(service),
        call_(call),
        line_(std::make_shared<Line>(service.scheduler.parts().admission, service.workers())) {}

  Task<absl::Status> Serve() {
    absl::Status status = co_await ReadAll();
    co_await AtMost(0);
    co_return status;
  }

 private:
  // No more is read while this many requests, or this many bytes of them, are unanswered.
  static constexpr size_t kMostRequests = 256;
  static constexpr size_t kMostBytes = size_t{16} << 20;

  struct Slot {
    size_t request_bytes = 0;
    std::optional<absl::Cord> reply;
  };
  using Waiter = absl::AnyInvocable<void(bool) &&>;

  Task<absl::Status> ReadAll() {
    for (;;) {
      co_await AtMost(kMostRequests - 1);
      TD_CO_RETURN_IF_ERROR(co_await Backlog(call_, kMaxStreamMessage));
      TD_CO_ASSIGN_OR_RETURN(std::optional<absl::Cord> wire, co_await NextMessage(call_));
      if (!wire) co_return absl::OkStatus();
      Slot& slot = Open(wire->size());
      Answer(*std::move(wire), slot);
    }
  }

  // Waits until no more than `requests` are unanswered, and their bytes leave room for another.
  Task<bool> AtMost(size_t requests) {
    const auto wait = [&](Waiter done) {
      absl::ReleasableMutexLock lock(mutex_);
      allowed_ = requests;
      if (!HasRoom()) {
        waiter_ = std::move(done);
        return;
      }
      lock.Release();
      std::move(done)(true);
    };
    co_return co_await Await<bool>(wait);
  }

  bool HasRoom() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return slots_.size() <= allowed_ && bytes_ < kMostBytes;
  }

  Slot& Open(size_t request_bytes) {
    const absl::MutexLock lock(mutex_);
    bytes_ += request_bytes;
    return slots_.emplace_back(Slot{.request_bytes = request_bytes});
  }

  Detached Answer(absl::Cord wire, Slot& slot) {
    absl::Cord reply;
    {
      Inference inference(service_, call_, /*streamed=*/true);
      const uint64_t place = line_->Join();
      inference.StandIn(*line_, place);
      absl::StatusOr<absl::Cord> response = co_await inference.Go(std::move(wire));
      line_->Leave(place);
      reply = response.ok() ? StreamReply(*std::move(response))
                            : StreamError(response.status(), inference);
    }
    Close(slot, std::move(reply));
  }

  // The stream may be gone by the time this returns.
  void Close(Slot& slot, absl::Cord reply) {
    mutex_.lock();
    slot.reply = std::move(reply);
    // Whoever fills the first slot sends it and those that follow. A slot is emptied while it is
    // sent and removed only afterwards, so there is one sender, and the call cannot end meanwhile.
    if (&slot == &slots_.front()) {
      while (!slots_.empty() && slots_.front().reply) {
        absl::Cord next = *std::exchange(slots_.front().reply, std::nullopt);
        mutex_.unlock();
        call_.Write(std::move(next));
        mutex_.lock();
        bytes_ -= slots_.front().request_bytes;
        slots_.pop_front();
      }
    }
    Waiter waiter = HasRoom() ? std::exchange(waiter_, nullptr) : nullptr;
    mutex_.unlock();
    if (waiter != nullptr) std::move(waiter)(true);
  }

  Service& service_;
  Call& call_;
  const std::shared_ptr<Line> line_;
  absl::Mutex mutex_;
  std::deque<Slot> slots_ ABSL_GUARDED_BY(mutex_);
  size_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t allowed_ ABSL_GUARDED_BY(mutex_) = 0;
  Waiter waiter_ ABSL_GUARDED_BY(mutex_);
};

// One request at a time, so that none runs after the one that fails and ends the call.
Task<absl::Status> ServeUntilError(Service& service, Call& call) {
  for (;;) {
    TD_CO_RETURN_IF_ERROR(co_await Backlog(call, kMaxStreamMessage));
    TD_CO_ASSIGN_OR_RETURN(std::optional<absl::Cord> wire, co_await NextMessage(call));
    if (!wire) co_return absl::OkStatus();
    Inference inference(service, call, /*streamed=*/true);
    TD_CO_ASSIGN_OR_RETURN(absl::Cord response, co_await inference.Go(*std::move(wire)));
    call.Write(StreamReply(std::move(response)));
  }
}

}  // namespace

Task<absl::Status> HandleModelInfer(Service& service, Call& call) {
  TD_CO_ASSIGN_OR_RETURN(std::optional<absl::Cord> wire, co_await NextMessage(call));
  if (!wire) co_return Invalid("the call has no ModelInferRequest");
  Inference inference(service, call, /*streamed=*/false);
  TD_CO_ASSIGN_OR_RETURN(absl::Cord response, co_await inference.Go(*std::move(wire)));
  call.WriteLast(std::move(response));
  co_return absl::OkStatus();
}

Task<absl::Status> HandleModelStreamInfer(Service& service, Call& call) {
  TD_CO_ASSIGN_OR_RETURN(const FairCount::Part counted, CountStream(service, call.caller()));
  if (call.Header("triton_grpc_error") == "true") co_return co_await ServeUntilError(service, call);
  Stream stream(service, call);
  co_return co_await stream.Serve();
}

}  // namespace tensord::kserve
