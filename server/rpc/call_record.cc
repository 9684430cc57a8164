#include "server/rpc/call_record.h"

#include <algorithm>
#include <ctime>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "server/telemetry/log.h"

namespace tensord {
namespace {

constexpr const char* kRequestId = "x-request-id";
constexpr size_t kMaxRequestId = 128;

// Such a call lasts as long as its client likes, and many clients end it by cancelling.
bool IsConversation(const Method& method) {
  return absl::StrContains(method.label, "Stream") || method.handler == HandleReflection ||
         method.handler == HandleShareMemory;
}

std::unique_ptr<CallSpan> StartSpan(Tracer* tracer, const Call& call, const Method& method) {
  if (tracer == nullptr) return nullptr;
  return tracer->Start(method.path.empty() ? method.label : method.path.substr(1),
                       call.Header("traceparent"), call.Header("tracestate"));
}

// Empty unless `header` begins as a traceparent does.
std::string_view TraceIdIn(std::string_view header) {
  constexpr size_t kStart = 3;
  constexpr size_t kDigits = 32;
  if (header.size() <= kStart + kDigits || header[kStart + kDigits] != '-') return {};
  const std::string_view id = header.substr(kStart, kDigits);
  return std::ranges::all_of(id, absl::ascii_isxdigit) ? id : std::string_view();
}

void Write(Call& call, const Method& method, const CallSpan* span, std::string_view text,
           const absl::Status& status) {
  LogLevel level = status.ok() ? LogLevel::kWarn : LogLevel::kInfo;
  if (absl::IsInternal(status) || absl::IsDataLoss(status)) level = LogLevel::kError;
  if (!LogEnabled(level)) return;
  std::string line = absl::StrCat(text, " [", method.label);
  if (const std::string& name = call.caller().scope.space; !name.empty()) {
    absl::StrAppend(&line, ", client ", Quote(name));
  }
  if (const std::string_view id = call.Header(kRequestId); !id.empty()) {
    absl::StrAppend(&line, ", request ", Quote(id));
  }
  const std::string trace =
      span != nullptr ? span->TraceId() : std::string(TraceIdIn(call.Header("traceparent")));
  absl::StrAppend(&line, trace.empty() ? "" : ", trace ", trace, "]");
  Log(level, line);
}

}  // namespace

CallRecord::CallRecord(const Service& service, Call& call, const Method& method)
    : service_(service),
      call_(call),
      method_(method),
      span_(StartSpan(service.tracer, call, method)) {
  call.caller().record = this;
}

absl::Time CallRecord::Now() const {
  if (span_ != nullptr) return absl::Now();
  timespec now{};
  clock_gettime(CLOCK_REALTIME_COARSE, &now);
  return absl::TimeFromTimespec(now);
}

void CallRecord::End(const absl::Status& status) {
  if (span_ != nullptr) {
    const std::string_view path = method_.path;
    span_->End(status, {{"rpc.system", "grpc"},
                        {"rpc.service", path.empty() ? path : path.substr(1, path.rfind('/') - 1)},
                        {"rpc.method", method_.label},
                        {"rpc.grpc.status_code", static_cast<int64_t>(status.code())},
                        {"tensord.client", call_.caller().scope.space},
                        {"tensord.request_id", call_.Header(kRequestId).substr(0, kMaxRequestId)}});
  }
  const absl::Duration took = Now() - start_;
  if (status.ok() && took < service_.slow_request) return;
  if (IsConversation(method_) && (status.ok() || absl::IsCancelled(status))) return;
  const absl::MutexLock lock(mutex_);
  if (logged_ == status) return;
  Write(call_, method_, span_.get(), absl::StrCat("call ", DescribeTrouble(status, took)), status);
}

void CallRecord::LogRun(std::string_view text, const absl::Status& status) {
  Write(call_, method_, span_.get(), text, status);
  const absl::MutexLock lock(mutex_);
  logged_ = status;
}

void LogLateFailure(Call& call, const Method& method, const absl::Status& status) {
  Write(call, method, nullptr, absl::StrCat("call ", DescribeTrouble(status, {})), status);
}

std::string DescribeTrouble(const absl::Status& status, absl::Duration took) {
  if (status.ok()) {
    return "was slow: " + absl::FormatDuration(absl::Trunc(took, absl::Milliseconds(1)));
  }
  return absl::StrCat("failed: ", absl::StatusCodeToString(status.code()), ": ", status.message());
}

}  // namespace tensord
