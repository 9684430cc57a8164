#ifndef TENSORD_SERVER_RPC_STREAM_CALL_H_
#define TENSORD_SERVER_RPC_STREAM_CALL_H_

#include <vector>

#include "absl/synchronization/mutex.h"
#include "grpcpp/generic/callback_generic_service.h"
#include "server/rpc/grpc_call.h"

namespace tensord {

// A call on gRPC's generic API, which hands it over before any payload is read.
class StreamCall final : public grpc::ServerGenericBidiReactor, public GrpcCall {
 public:
  StreamCall(Service& service, grpc::GenericCallbackServerContext& context, OnOver on_over)
      : GrpcCall(service, context, context.method(), std::move(on_over)) {}

  void Inspect(absl::Duration stall_timeout) override;

  void Read(Wait wait, absl::AnyInvocable<void(Received) &&> done) override;
  void ReadAhead() override;
  bool HasReadAhead(size_t bytes) override;
  void Write(absl::Cord message) override;
  void WriteLast(absl::Cord message) override { last_ = std::move(message); }
  void AwaitBacklog(size_t bytes, absl::AnyInvocable<void(absl::Status) &&> done) override;

 private:
  void OnReadDone(bool ok) override;
  void OnWriteDone(bool ok) override;
  void OnCancel() override { Cancelled(); }
  void OnDone() override;

  void End(absl::Status status) override;
  // Starts the next write, or finishes the call, unless a write is under way. Releases the mutex.
  void Advance() ABSL_UNLOCK_FUNCTION(mutex_);
  absl::Status Gone();
  // Hands on the outcome of a read that is done.
  void Deliver(bool ok, absl::AnyInvocable<void(Received) &&> reader);

  grpc::ByteBuffer incoming_;
  grpc::ByteBuffer outgoing_;
  std::optional<absl::Cord> last_;

  absl::Mutex mutex_;
  absl::AnyInvocable<void(Received) &&> reader_ ABSL_GUARDED_BY(mutex_);
  Wait wait_ ABSL_GUARDED_BY(mutex_) = Wait::kIdle;
  bool reading_ ABSL_GUARDED_BY(mutex_) = false;
  std::optional<bool> unclaimed_ ABSL_GUARDED_BY(mutex_);  // How a read without a reader ended.
  Pace upload_ ABSL_GUARDED_BY(mutex_);

  std::vector<absl::Cord> queue_ ABSL_GUARDED_BY(mutex_);
  size_t next_ ABSL_GUARDED_BY(mutex_) = 0;     // The first in the queue that is not sent.
  size_t backlog_ ABSL_GUARDED_BY(mutex_) = 0;  // Bytes queued or being written.
  std::optional<size_t> writing_ ABSL_GUARDED_BY(mutex_);  // The size of the write under way.
  absl::AnyInvocable<void(absl::Status) &&> backlog_waiter_ ABSL_GUARDED_BY(mutex_);
  size_t backlog_wanted_ ABSL_GUARDED_BY(mutex_) = 0;
  bool broken_ ABSL_GUARDED_BY(mutex_) = false;
  std::optional<absl::Status> final_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensord

#endif  // TENSORD_SERVER_RPC_STREAM_CALL_H_
