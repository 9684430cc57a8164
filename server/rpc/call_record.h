#ifndef TENSORD_SERVER_RPC_CALL_RECORD_H_
#define TENSORD_SERVER_RPC_CALL_RECORD_H_

#include "absl/synchronization/mutex.h"
#include "server/rpc/service.h"
#include "server/telemetry/tracer.h"

namespace tensord {

// What the log and the traces say of one call, from its handler's start to its end. While it lives,
// it is the caller's `record`. Thread-safe but for End.
class CallRecord {
 public:
  CallRecord(const Service& service, Call& call, const Method& method);
  CallRecord(const CallRecord&) = delete;
  CallRecord& operator=(const CallRecord&) = delete;
  ~CallRecord() { call_.caller().record = nullptr; }

  // Ends the span, and logs the call if it failed or was slow and no run of its has said so.
  void End(const absl::Status& status);

  // The time: exact for a traced call, and otherwise from a cheaper clock that is milliseconds off.
  absl::Time Now() const;
  // Null if the call is not traced.
  CallSpan* span() const { return span_.get(); }
  // Logs a run that failed with `status` or was slow, adding which call it belongs to.
  void LogRun(std::string_view text, const absl::Status& status);

 private:
  const Service& service_;
  Call& call_;
  const Method& method_;
  const std::unique_ptr<CallSpan> span_;
  const absl::Time start_ = Now();
  absl::Mutex mutex_;
  std::optional<absl::Status> logged_ ABSL_GUARDED_BY(mutex_);  // Of the last run that was.
};

// Logs a failure that the call's handler never saw, as of a reply that the client did not read.
void LogLateFailure(Call& call, const Method& method, const absl::Status& status);

// "failed: NOT_FOUND: ..." or "was slow: 1.2s".
std::string DescribeTrouble(const absl::Status& status, absl::Duration took);

}  // namespace tensord

#endif  // TENSORD_SERVER_RPC_CALL_RECORD_H_
