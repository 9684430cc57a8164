#ifndef TENSORD_SERVER_RPC_GRPC_CALL_H_
#define TENSORD_SERVER_RPC_GRPC_CALL_H_

#include <functional>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "grpcpp/generic/callback_generic_service.h"
#include "server/rpc/service.h"

namespace tensord {

// A Call over gRPC's generic callback API, which hands it over before any payload is parsed.
class GrpcCall final : public grpc::ServerGenericBidiReactor, public Call {
 public:
  // `on_done` may destroy it.
  GrpcCall(Service& service, grpc::GenericCallbackServerContext& context,
           std::function<void(GrpcCall*)> on_done);

  // Runs the handler of the method that the client named, and ends the call with its status.
  Detached Serve();

  // Ends waits that have stalled, and those between requests once the server drains. For any
  // thread, at any time while the object lives.
  void Inspect(absl::Duration stall_timeout);

  Caller& caller() override { return caller_; }
  void Read(Wait wait, absl::AnyInvocable<void(Received) &&> done) override;
  void Write(absl::Cord message) override;
  void WriteLast(absl::Cord message) override { last_ = std::move(message); }
  void AwaitBacklog(size_t bytes, absl::AnyInvocable<void(absl::Status) &&> done) override;

 private:
  void OnReadDone(bool ok) override;
  void OnWriteDone(bool ok) override;
  void OnCancel() override;
  void OnDone() override;

  void End(absl::Status status);
  // Starts the next write, or finishes the call, unless a write is under way. Releases the mutex.
  void Advance() ABSL_UNLOCK_FUNCTION(mutex_);
  absl::Status Gone() const;

  Service& service_;
  grpc::GenericCallbackServerContext& context_;
  const std::function<void(GrpcCall*)> on_done_;
  size_t method_ = 0;
  Caller caller_;
  grpc::ByteBuffer incoming_;
  grpc::ByteBuffer outgoing_;
  std::optional<absl::Cord> last_;

  absl::Mutex mutex_;
  absl::AnyInvocable<void(Received) &&> reader_ ABSL_GUARDED_BY(mutex_);
  Wait wait_ ABSL_GUARDED_BY(mutex_) = Wait::kIdle;
  absl::Time read_since_ ABSL_GUARDED_BY(mutex_);

  std::vector<absl::Cord> queue_ ABSL_GUARDED_BY(mutex_);
  size_t next_ ABSL_GUARDED_BY(mutex_) = 0;     // The first in the queue that is not sent.
  size_t backlog_ ABSL_GUARDED_BY(mutex_) = 0;  // Bytes queued or being written.
  std::optional<size_t> writing_ ABSL_GUARDED_BY(mutex_);  // The size of the write under way.
  absl::Time write_since_ ABSL_GUARDED_BY(mutex_);
  absl::AnyInvocable<void(absl::Status) &&> backlog_waiter_ ABSL_GUARDED_BY(mutex_);
  size_t backlog_wanted_ ABSL_GUARDED_BY(mutex_) = 0;
  bool broken_ ABSL_GUARDED_BY(mutex_) = false;
  std::optional<absl::Status> final_ ABSL_GUARDED_BY(mutex_);
  bool done_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace tensord

#endif  // TENSORD_SERVER_RPC_GRPC_CALL_H_
