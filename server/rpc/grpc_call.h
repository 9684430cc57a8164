#ifndef TENSORD_SERVER_RPC_GRPC_CALL_H_
#define TENSORD_SERVER_RPC_GRPC_CALL_H_

#include <functional>

#include "absl/synchronization/mutex.h"
#include "grpcpp/server_context.h"
#include "server/access/tokens.h"
#include "server/rpc/pace.h"
#include "server/rpc/service.h"

namespace tensord {

// The place of `path` in Methods().
size_t MethodNumber(std::string_view path);

// The first value that the client gave for `key`; empty if there is none.
std::string_view HeaderOf(const grpc::ServerContextBase& context, const char* key);

// What both kinds of gRPC call share: the caller, the handler's start and end, and the watch on a
// client that does not read.
class GrpcCall : public Call {
 public:
  // May destroy the call.
  using OnOver = std::function<void(GrpcCall*)>;

  // Finds out who calls, before any other thread knows of the call. `tokens` is null if the server
  // has none.
  void Identify(const Tokens* tokens);
  // Runs the method's handler, and ends the call with its status.
  Detached Serve();

  // Ends the call if its token no longer gives what it gave. For one thread, at any time while the
  // object lives.
  void CheckToken(const Tokens& tokens);

  // Ends waits that have stalled, and those between requests once the server drains. For any
  // thread, at any time while the object lives.
  virtual void Inspect(absl::Duration stall_timeout);

  Caller& caller() override { return caller_; }
  std::shared_ptr<const Caller> CallerUntil(absl::Time deadline) override;
  std::string_view Header(const char* key) const override;

 protected:
  GrpcCall(Service& service, grpc::CallbackServerContext& context, std::string_view path,
           OnOver on_over);

  virtual void End(absl::Status status) = 0;

  // Counts the call, and gives its status in gRPC's form.
  grpc::Status Conclude(const absl::Status& status);
  // Counts a message, and starts the watch on it.
  void WillWrite(size_t bytes);
  void Written();

  // For the reactor's OnCancel and OnDone.
  void Cancelled();
  void Over();

  Service& service() const { return service_; }
  grpc::CallbackServerContext& context() const { return context_; }

 private:
  // Ends the call from outside its handler, with a status of the server's choice. May release
  // `lock`.
  void Abort(const absl::Status& why,
             absl::ReleasableMutexLock& lock) ABSL_NO_THREAD_SAFETY_ANALYSIS;

  Service& service_;
  grpc::CallbackServerContext& context_;
  const OnOver on_over_;
  const size_t method_;
  Caller caller_;
  absl::StatusOr<Tokens::Match> token_ = Tokens::Match();  // Without a grant if none is needed.
  absl::Mutex hurried_mutex_;
  std::vector<std::weak_ptr<Caller>> hurried_ ABSL_GUARDED_BY(hurried_mutex_);  // Of CallerUntil.

  // A write under way also means that the context is still there.
  absl::Mutex watch_mutex_;
  std::optional<size_t> watched_bytes_ ABSL_GUARDED_BY(watch_mutex_);
  Pace download_ ABSL_GUARDED_BY(watch_mutex_);
  bool over_ ABSL_GUARDED_BY(watch_mutex_) = false;  // The context may be gone.
  // Why the server has ended the call, until that is logged.
  absl::Status unlogged_abort_ ABSL_GUARDED_BY(watch_mutex_);
  bool aborted_ ABSL_GUARDED_BY(watch_mutex_) = false;
};

}  // namespace tensord

#endif  // TENSORD_SERVER_RPC_GRPC_CALL_H_
