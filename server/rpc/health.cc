#include "server/rpc/health.h"

#include <optional>

#include "formats/byte_buffer.h"
#include "grpc/grpc.h"
#include "grpc/health/v1/health.pb.h"

namespace tensord {
namespace {

using grpc::health::v1::HealthCheckRequest;
using grpc::health::v1::HealthCheckResponse;

// Of each of the two methods.
constexpr size_t kMostOfStrangers = 64;
constexpr size_t kLargestRequest = 4096;

}  // namespace

// All of its state is under the mutex of Health. gRPC runs no reaction within the call that starts
// an operation, so those may be made with it held.
class Health::Reactor final : public grpc::ServerGenericBidiReactor {
 public:
  Reactor(Health& health, grpc::GenericCallbackServerContext& context, Reactors& list)
      : health_(health),
        context_(context),
        is_watch_(context.method() == kWatch),
        list_(&list),
        place_(list.insert(list.end(), this)) {}

  void ReadRequest() { StartRead(&buffer_); }

  void Begin(bool service_exists) {
    service_exists_ = service_exists;
    if (!is_watch_ && !service_exists) {
      End({grpc::StatusCode::NOT_FOUND,
           "health knows the services \"\" and \"tensord.v1.TensorService\""});
    }
    Tell();
  }

  // Sends the status, if the client does not have it yet.
  void Tell() {
    if (!service_exists_ || writing_ || finished_) return;
    HealthCheckResponse response;
    response.set_status(!*service_exists_  ? HealthCheckResponse::SERVICE_UNKNOWN
                        : health_.serving_ ? HealthCheckResponse::SERVING
                                           : HealthCheckResponse::NOT_SERVING);
    if (std::exchange(told_, response.status()) == response.status()) return;
    buffer_ = ToByteBuffer(response.SerializeAsCord());
    writing_ = is_watch_;
    finished_ = !is_watch_;
    if (is_watch_) return StartWrite(&buffer_);
    StartWriteAndFinish(&buffer_, grpc::WriteOptions(), grpc::Status::OK);
  }

  // Stops counting it. Returns its call, with a reference, to be cancelled.
  grpc_call* Drop() {
    health_.dropped_.splice(health_.dropped_.end(), *list_, place_);
    list_ = &health_.dropped_;
    grpc_call_ref(context_.c_call());
    return context_.c_call();
  }

 private:
  void End(const grpc::Status& status) {
    if (!std::exchange(finished_, true)) Finish(status);
  }

  void OnReadDone(bool ok) override {
    HealthCheckRequest request;
    // A compressed request is not inflated, and is taken to ask about the whole server.
    if (ok && !IsCompressed(buffer_)) {
      ok = buffer_.Length() <= kLargestRequest && request.ParseFromString(ToCord(buffer_));
    }
    buffer_.Clear();
    const absl::MutexLock lock(health_.mutex_);
    if (!ok) return End({grpc::StatusCode::INVALID_ARGUMENT, "there is no HealthCheckRequest"});
    Begin(request.service().empty() || request.service() == "tensord.v1.TensorService");
  }

  void OnWriteDone(bool ok) override {
    const absl::MutexLock lock(health_.mutex_);
    writing_ = false;
    if (!ok) End(grpc::Status::CANCELLED);
    Tell();
  }

  void OnCancel() override {
    const absl::MutexLock lock(health_.mutex_);
    End(grpc::Status::CANCELLED);
  }

  void OnDone() override {
    {
      const absl::MutexLock lock(health_.mutex_);
      list_->erase(place_);
    }
    delete this;
  }

  Health& health_;
  grpc::GenericCallbackServerContext& context_;
  const bool is_watch_;
  Reactors* list_;
  const Reactors::iterator place_;
  grpc::ByteBuffer buffer_;
  std::optional<bool> service_exists_;  // Once the request is known.
  HealthCheckResponse::ServingStatus told_ = HealthCheckResponse::UNKNOWN;
  bool writing_ = false;
  bool finished_ = false;
};

grpc::ServerGenericBidiReactor* Health::Answer(grpc::GenericCallbackServerContext& context,
                                               bool is_stranger) {
  const bool is_watch = context.method() == kWatch;
  absl::ReleasableMutexLock lock(mutex_);
  Reactors& list = !is_stranger ? known_ : is_watch ? strangers_watches_ : strangers_checks_;
  auto* reactor = new Reactor(*this, context, list);
  if (!is_stranger) {
    reactor->ReadRequest();
    return reactor;
  }
  // A probe must get its answer whoever else is there, while a watch that works should go on.
  Reactor* const surplus = list.size() <= kMostOfStrangers ? nullptr
                           : is_watch                      ? reactor
                                                           : list.front();
  if (surplus != reactor) reactor->Begin(/*service_exists=*/true);
  if (surplus == nullptr) return reactor;
  grpc_call* const call = surplus->Drop();
  lock.Release();
  // Unlike Finish, this frees the stream's bytes even if its client reads nothing.
  grpc_call_cancel_with_status(call, GRPC_STATUS_RESOURCE_EXHAUSTED,
                               "too many health calls without a token are open; send one", nullptr);
  grpc_call_unref(call);
  return reactor;
}

void Health::Tell() {
  for (const Reactors* list : {&known_, &strangers_watches_}) {
    for (Reactor* reactor : *list) reactor->Tell();
  }
}

void Health::ReportServing() {
  const absl::MutexLock lock(mutex_);
  serving_ = !stopping_;
  Tell();
}

void Health::ReportNotServing() {
  const absl::MutexLock lock(mutex_);
  serving_ = false;
  stopping_ = true;
  Tell();
}

}  // namespace tensord
