#include "server/rpc/grpc_call.h"

#include "formats/status_details.h"
#include "grpc/grpc.h"
#include "server/rpc/byte_buffer.h"

namespace tensord {
namespace {

absl::Time Deadline(const grpc::ServerContextBase& context) {
  const auto deadline = context.deadline();
  return deadline == decltype(deadline)::max() ? absl::InfiniteFuture()
                                               : absl::FromChrono(deadline);
}

absl::Status Stalled(std::string_view what, absl::Duration timeout) {
  return MakeError(absl::StatusCode::kDeadlineExceeded, "STALLED", "stall-timeout",
                   absl::StrCat("the client ", what, " for ", absl::FormatDuration(timeout),
                                " (--stall-timeout)"));
}

}  // namespace

GrpcCall::GrpcCall(Service& service, grpc::GenericCallbackServerContext& context,
                   std::function<void(GrpcCall*)> on_done)
    : service_(service),
      context_(context),
      on_done_(std::move(on_done)),
      caller_{.cancellation = Cancellation(Deadline(context))} {
  const absl::Span<const Method> methods = Methods();
  while (method_ + 1 < methods.size() && methods[method_].path != context.method()) ++method_;
}

Detached GrpcCall::Serve() {
  absl::Status status = co_await Methods()[method_].handler(service_, *this);
  End(std::move(status));
}

absl::Status GrpcCall::Gone() const {
  absl::Status status = caller_.cancellation.status();
  return status.ok() ? absl::CancelledError("the client is gone") : status;
}

void GrpcCall::Read(Wait wait, absl::AnyInvocable<void(Received) &&> done) {
  if (wait == Wait::kIdle && service_.scheduler.draining()) {
    std::move(done)(DrainingError());
    return;
  }
  {
    const absl::MutexLock lock(mutex_);
    reader_ = std::move(done);
    wait_ = wait;
    if (wait == Wait::kOwed) read_since_ = absl::Now();
  }
  StartRead(&incoming_);
}

void GrpcCall::OnReadDone(bool ok) {
  absl::ReleasableMutexLock lock(mutex_);
  auto reader = std::exchange(reader_, nullptr);
  lock.Release();
  if (reader == nullptr) return;
  if (ok) {
    absl::Cord message = ToCord(incoming_);
    service_.metrics.CountReceived(message.size());
    std::move(reader)(std::move(message));
  } else if (context_.IsCancelled() || caller_.cancellation.stopped()) {
    std::move(reader)(Gone());
  } else {
    std::move(reader)(std::nullopt);
  }
}

void GrpcCall::Write(absl::Cord message) {
  mutex_.lock();
  if (!broken_) {
    backlog_ += message.size();
    queue_.push_back(std::move(message));
  }
  Advance();
}

void GrpcCall::AwaitBacklog(size_t bytes, absl::AnyInvocable<void(absl::Status) &&> done) {
  absl::ReleasableMutexLock lock(mutex_);
  if (!broken_ && backlog_ > bytes) {
    backlog_wanted_ = bytes;
    backlog_waiter_ = std::move(done);
    return;
  }
  const bool broken = broken_;
  lock.Release();
  std::move(done)(broken ? Gone() : absl::OkStatus());
}

void GrpcCall::OnWriteDone(bool ok) {
  outgoing_.Clear();
  mutex_.lock();
  backlog_ -= writing_.value_or(0);
  writing_.reset();
  broken_ = broken_ || !ok;
  // While the handler waits here it cannot end the call, so the object outlives Advance.
  const bool wake = backlog_waiter_ != nullptr && (broken_ || backlog_ <= backlog_wanted_);
  auto waiter = wake ? std::exchange(backlog_waiter_, nullptr) : nullptr;
  Advance();
  if (wake) std::move(waiter)(ok ? absl::OkStatus() : Gone());
}

void GrpcCall::End(absl::Status status) {
  mutex_.lock();
  final_ = std::move(status);
  Advance();
}

void GrpcCall::Advance() {
  if (writing_) {
    mutex_.unlock();
    return;
  }
  std::optional<absl::Cord> message;
  if (!broken_ && next_ < queue_.size()) message = std::exchange(queue_[next_++], {});
  if (broken_ || 2 * next_ >= queue_.size()) {
    queue_.erase(queue_.begin(),
                 broken_ ? queue_.end() : queue_.begin() + static_cast<ptrdiff_t>(next_));
    next_ = 0;
  }
  std::optional<absl::Status> status;
  if (!message && final_) {
    status = std::exchange(final_, std::nullopt);
    if (broken_) status = Gone();
    if (status->ok()) message = std::exchange(last_, std::nullopt);
  }
  if (message) {
    writing_ = message->size();
    write_since_ = absl::Now();
  }
  mutex_.unlock();

  if (message) {
    service_.metrics.CountSent(message->size());
    outgoing_ = ToByteBuffer(*message);
    message->Clear();
  }
  if (!status) {
    if (message) StartWrite(&outgoing_);
    return;
  }
  service_.metrics.CountCall(method_, status->code());
  if (message) {
    StartWriteAndFinish(&outgoing_, grpc::WriteOptions(), grpc::Status::OK);
  } else if (status->ok()) {
    Finish(grpc::Status::OK);
  } else {
    Finish({static_cast<grpc::StatusCode>(status->code()), std::string(status->message()),
            StatusDetails(*status)});
  }
}

void GrpcCall::OnCancel() {
  caller_.cancellation.Cancel();
  service_.scheduler.parts().admission.DropStopped();
}

void GrpcCall::OnDone() {
  {
    const absl::MutexLock lock(mutex_);
    done_ = true;
  }
  outgoing_.Clear();
  const auto on_done = on_done_;
  on_done(this);
}

void GrpcCall::Inspect(absl::Duration stall_timeout) {
  const absl::Time now = absl::Now();
  absl::ReleasableMutexLock lock(mutex_);
  if (done_) return;
  // Nothing shows progress within a message, so a large one gets longer.
  if (writing_ && now - write_since_ > stall_timeout * (1 + *writing_ / kMaxStreamMessage)) {
    grpc_call* call = context_.c_call();
    grpc_call_ref(call);
    lock.Release();
    const std::string why(Stalled("read nothing", stall_timeout).message());
    grpc_call_cancel_with_status(call, GRPC_STATUS_DEADLINE_EXCEEDED, why.c_str(), nullptr);
    grpc_call_unref(call);
    return;
  }
  if (reader_ == nullptr) return;
  const bool idle = wait_ == Wait::kIdle;
  if (idle ? !service_.scheduler.draining() : now - read_since_ <= stall_timeout) return;
  // gRPC's read stays open until the call ends, and is then ignored.
  auto reader = std::exchange(reader_, nullptr);
  lock.Release();
  std::move(reader)(idle ? DrainingError() : Stalled("owed chunks but sent none", stall_timeout));
}

}  // namespace tensord
