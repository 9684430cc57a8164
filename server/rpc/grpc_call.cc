#include "server/rpc/grpc_call.h"

#include <chrono>

#include "formats/status_details.h"
#include "grpc/grpc.h"
#include "grpc/grpc_security.h"
#include "server/rpc/call_record.h"

namespace tensord {
namespace {

absl::Time Deadline(const grpc::ServerContextBase& context) {
  const auto deadline = context.deadline();
  return deadline == decltype(deadline)::max() ? absl::InfiniteFuture()
                                               : absl::FromChrono(deadline);
}

// gRPC gives each connection one of these objects, with TLS or without, and unlike the peer's name
// its address costs no allocation and tells the clients of a Unix socket apart.
uint64_t ConnectionOf(grpc::ServerContextBase& context) {
  grpc_auth_context* const connection = grpc_call_auth_context(context.c_call());
  const auto number = reinterpret_cast<uintptr_t>(connection);
  grpc_auth_context_release(connection);
  return number;
}

}  // namespace

size_t MethodNumber(std::string_view path) {
  const absl::Span<const Method> methods = Methods();
  size_t number = 0;
  while (number + 1 < methods.size() && methods[number].path != path) ++number;
  return number;
}

std::string_view HeaderOf(const grpc::ServerContextBase& context, const char* key) {
  const auto& headers = context.client_metadata();
  const auto it = headers.lower_bound(key);
  if (it == headers.end() || it->first != key) return {};
  return {it->second.data(), it->second.size()};
}

GrpcCall::GrpcCall(Service& service, grpc::CallbackServerContext& context, std::string_view path,
                   OnOver on_over)
    : service_(service),
      context_(context),
      on_over_(std::move(on_over)),
      method_(MethodNumber(path)),
      caller_{.cancellation = Cancellation(Deadline(context)), .deadline = Deadline(context)} {}

// The gate of credentials.h has passed the token, but cannot hand on what it found.
void GrpcCall::Identify(const Tokens* tokens) {
  if (tokens != nullptr) token_ = tokens->Check(Header("authorization"));
  if (token_.ok() && token_->grant != nullptr) {
    caller_.scope = token_->grant->scope;
    caller_.client = token_->grant->client;
  }
  if (caller_.client == 0) caller_.client = ConnectionOf(context_);
}

void GrpcCall::CheckToken(const Tokens& tokens) {
  if (!token_.ok() || tokens.StillHolds(*token_)) return;
  absl::ReleasableMutexLock lock(watch_mutex_);
  Abort(absl::UnauthenticatedError("the token was revoked, or lost a right, during this call"),
        lock);
}

void GrpcCall::Abort(const absl::Status& why, absl::ReleasableMutexLock& lock) {
  if (over_ || std::exchange(aborted_, true)) return;
  unlogged_abort_ = why;
  grpc_call* call = context_.c_call();
  grpc_call_ref(call);
  lock.Release();
  grpc_call_cancel_with_status(call, static_cast<grpc_status_code>(why.code()),
                               std::string(why.message()).c_str(), nullptr);
  grpc_call_unref(call);
}

Detached GrpcCall::Serve() {
  if (!token_.ok()) {
    End(token_.status());
    co_return;
  }
  absl::Status status;
  {
    CallRecord record(service_, *this, Methods()[method_]);
    status = co_await Methods()[method_].handler(service_, *this);
    // To its handler, a call that the server has ended looks like one that the client has left.
    if (absl::IsCancelled(status)) {
      const absl::MutexLock lock(watch_mutex_);
      if (aborted_) status = std::exchange(unlogged_abort_, absl::OkStatus());
    }
    record.End(status);
  }
  End(std::move(status));
}

std::shared_ptr<const Caller> GrpcCall::CallerUntil(absl::Time deadline) {
  // NOLINTNEXTLINE(modernize-make-shared): it cannot build an aggregate that does not move.
  std::shared_ptr<Caller> caller(
      new Caller{.scope = caller_.scope,
                 .cancellation = Cancellation(std::min(deadline, Deadline(context_))),
                 .client = caller_.client});
  caller->deadline = std::min(deadline, caller_.deadline);
  const absl::MutexLock lock(hurried_mutex_);
  std::erase_if(hurried_, [](const std::weak_ptr<Caller>& other) { return other.expired(); });
  hurried_.push_back(caller);
  if (caller_.cancellation.stopped()) caller->cancellation.Cancel();
  return caller;
}

std::string_view GrpcCall::Header(const char* key) const { return HeaderOf(context_, key); }

grpc::Status GrpcCall::Conclude(const absl::Status& status) {
  service_.metrics.CountCall(method_, status.code());
  if (status.ok()) return grpc::Status::OK;
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message()),
          StatusDetails(status)};
}

void GrpcCall::WillWrite(size_t bytes) {
  service_.metrics.CountSent(bytes);
  const absl::MutexLock lock(watch_mutex_);
  watched_bytes_ = bytes;
}

void GrpcCall::Written() {
  const absl::MutexLock lock(watch_mutex_);
  download_.Moved(watched_bytes_.value_or(0));
  watched_bytes_.reset();
}

void GrpcCall::Cancelled() {
  {
    const absl::MutexLock lock(hurried_mutex_);
    caller_.cancellation.Cancel();
    for (const std::weak_ptr<Caller>& hurried : hurried_) {
      if (const auto caller = hurried.lock()) caller->cancellation.Cancel();
    }
  }
  service_.scheduler.DropStoppedSoon();
}

void GrpcCall::Over() {
  absl::Status abort;
  {
    const absl::MutexLock lock(watch_mutex_);
    watched_bytes_.reset();
    over_ = true;
    abort = std::exchange(unlogged_abort_, absl::OkStatus());
  }
  if (!abort.ok()) LogLateFailure(*this, Methods()[method_], abort);
  const OnOver on_over = on_over_;
  on_over(this);
}

void GrpcCall::Inspect(absl::Duration stall_timeout) {
  absl::ReleasableMutexLock lock(watch_mutex_);
  const absl::Status status =
      download_.Inspect(service_, caller_, watched_bytes_, stall_timeout, "read its reply");
  if (!status.ok()) Abort(status, lock);
}

}  // namespace tensord
