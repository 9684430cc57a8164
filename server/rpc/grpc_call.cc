#include "server/rpc/grpc_call.h"

#include "formats/status_details.h"
#include "grpc/grpc.h"

namespace tensord {
namespace {

absl::Time Deadline(const grpc::ServerContextBase& context) {
  const auto deadline = context.deadline();
  return deadline == decltype(deadline)::max() ? absl::InfiniteFuture()
                                               : absl::FromChrono(deadline);
}

}  // namespace

GrpcCall::GrpcCall(Service& service, grpc::CallbackServerContext& context, std::string_view path,
                   OnOver on_over)
    : service_(service),
      context_(context),
      on_over_(std::move(on_over)),
      caller_{.cancellation = Cancellation(Deadline(context))} {
  const absl::Span<const Method> methods = Methods();
  while (method_ + 1 < methods.size() && methods[method_].path != path) ++method_;
}

Detached GrpcCall::Serve() {
  absl::Status status = co_await Methods()[method_].handler(service_, *this);
  End(std::move(status));
}

std::shared_ptr<const Caller> GrpcCall::CallerUntil(absl::Time deadline) {
  // NOLINTNEXTLINE(modernize-make-shared): it cannot build an aggregate that does not move.
  std::shared_ptr<Caller> caller(
      new Caller{.scope = caller_.scope,
                 .cancellation = Cancellation(std::min(deadline, Deadline(context_))),
                 .client = caller_.client});
  const absl::MutexLock lock(hurried_mutex_);
  std::erase_if(hurried_, [](const std::weak_ptr<Caller>& other) { return other.expired(); });
  hurried_.push_back(caller);
  if (caller_.cancellation.stopped()) caller->cancellation.Cancel();
  return caller;
}

std::string_view GrpcCall::Header(const char* key) const {
  const auto& headers = context_.client_metadata();
  const auto it = headers.find(key);
  if (it == headers.end()) return {};
  return {it->second.data(), it->second.size()};
}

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
  watched_since_ = absl::Now();
}

void GrpcCall::Written() {
  const absl::MutexLock lock(watch_mutex_);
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
  service_.scheduler.DropStopped();
}

void GrpcCall::Over() {
  Written();
  const OnOver on_over = on_over_;
  on_over(this);
}

absl::Status GrpcCall::Stalled(std::string_view what, absl::Duration timeout) {
  return MakeError(absl::StatusCode::kDeadlineExceeded, "STALLED", "stall-timeout",
                   absl::StrCat("the client ", what, " for ", absl::FormatDuration(timeout),
                                " (--stall-timeout)"));
}

void GrpcCall::Inspect(absl::Duration stall_timeout) {
  absl::ReleasableMutexLock lock(watch_mutex_);
  if (!watched_bytes_) return;
  // Nothing shows progress within a message, so a large one gets longer.
  const absl::Duration allowed = stall_timeout * (1 + *watched_bytes_ / kMaxStreamMessage);
  if (absl::Now() - watched_since_ <= allowed) return;
  grpc_call* call = context_.c_call();
  grpc_call_ref(call);
  lock.Release();
  const std::string why(Stalled("read nothing", stall_timeout).message());
  grpc_call_cancel_with_status(call, GRPC_STATUS_DEADLINE_EXCEEDED, why.c_str(), nullptr);
  grpc_call_unref(call);
}

}  // namespace tensord
