#include "server/rpc/stream_call.h"

#include "formats/byte_buffer.h"
#include "server/rpc/inflate.h"

namespace tensord {

absl::Status StreamCall::Gone() {
  absl::Status status = caller().cancellation.status();
  return status.ok() ? absl::CancelledError("the client is gone") : status;
}

void StreamCall::Read(Wait wait, absl::AnyInvocable<void(Received) &&> done) {
  if (wait == Wait::kIdle && service().scheduler.draining()) {
    std::move(done)(DrainingError());
    return;
  }
  absl::ReleasableMutexLock lock(mutex_);
  if (const std::optional<bool> ok = std::exchange(unclaimed_, std::nullopt)) {
    lock.Release();
    return Deliver(*ok, std::move(done));
  }
  reader_ = std::move(done);
  wait_ = wait;
  if (std::exchange(reading_, true)) return;
  lock.Release();
  StartRead(&incoming_);
}

void StreamCall::ReadAhead() {
  absl::ReleasableMutexLock lock(mutex_);
  if (unclaimed_ || std::exchange(reading_, true)) return;
  lock.Release();
  StartRead(&incoming_);
}

bool StreamCall::HasReadAhead(size_t bytes) {
  const absl::MutexLock lock(mutex_);
  return unclaimed_ == true && incoming_.Length() <= bytes && !IsCompressed(incoming_);
}

void StreamCall::OnReadDone(bool ok) {
  absl::ReleasableMutexLock lock(mutex_);
  auto reader = std::exchange(reader_, nullptr);
  reading_ = false;
  if (ok) upload_.Moved(incoming_.Length());
  if (reader == nullptr) {
    unclaimed_ = ok;
    return;
  }
  lock.Release();
  Deliver(ok, std::move(reader));
}

void StreamCall::Deliver(bool ok, absl::AnyInvocable<void(Received) &&> reader) {
  if (ok) {
    const bool packed = IsCompressed(incoming_);
    absl::Cord message = ToCord(incoming_);
    service().metrics.CountReceived(message.size());
    if (packed) return Inflate(service(), caller(), std::move(message), std::move(reader));
    std::move(reader)(std::move(message));
  } else if (context().IsCancelled() || caller().cancellation.stopped()) {
    std::move(reader)(Gone());
  } else {
    std::move(reader)(std::nullopt);
  }
}

void StreamCall::Write(absl::Cord message) {
  mutex_.lock();
  if (!broken_) {
    backlog_ += message.size();
    queue_.push_back(std::move(message));
  }
  Advance();
}

void StreamCall::AwaitBacklog(size_t bytes, absl::AnyInvocable<void(absl::Status) &&> done) {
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

void StreamCall::OnWriteDone(bool ok) {
  Written();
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

void StreamCall::End(absl::Status status) {
  mutex_.lock();
  final_ = std::move(status);
  Advance();
}

void StreamCall::Advance() {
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
  if (message) writing_ = message->size();
  mutex_.unlock();

  if (message) {
    WillWrite(message->size());
    outgoing_ = ToByteBuffer(*message);
    message->Clear();
  }
  if (!status) {
    if (message) StartWrite(&outgoing_);
    return;
  }
  if (message) {
    StartWriteAndFinish(&outgoing_, grpc::WriteOptions(), Conclude(*status));
  } else {
    Finish(Conclude(*status));
  }
}

void StreamCall::OnDone() {
  outgoing_.Clear();
  Over();
}

void StreamCall::Inspect(absl::Duration stall_timeout) {
  GrpcCall::Inspect(stall_timeout);
  absl::ReleasableMutexLock lock(mutex_);
  const bool owed = reader_ != nullptr && wait_ == Wait::kOwed;
  absl::Status status =
      upload_.Inspect(service(), caller(), owed ? std::optional<size_t>(0) : std::nullopt,
                      stall_timeout, "send the chunks that it owed");
  if (reader_ != nullptr && !owed && service().scheduler.draining()) status = DrainingError();
  if (status.ok()) return;
  // gRPC's read stays open until the call ends, and is then ignored.
  auto reader = std::exchange(reader_, nullptr);
  lock.Release();
  std::move(reader)(std::move(status));
}

}  // namespace tensord
