// The record of a run that has ended, whichever protocol asked for it.
#ifndef TENSORD_SERVER_RPC_RUN_REPORT_H_
#define TENSORD_SERVER_RPC_RUN_REPORT_H_

#include "server/rpc/service.h"

namespace tensord {

inline constexpr size_t kMaxIdBytes = 1024;

absl::Status CheckRunId(std::string_view id);

// For RunReport::began.
absl::Time RunBegins(const Caller& caller);

struct RunReport {
  const Caller& caller;
  absl::Time began;
  std::string_view id;
  const absl::Status& status;
  const RunSpec& spec;
  const RunOutcome& outcome;
  const Program* program = nullptr;  // If it got as far as finding one.
  absl::Time start;                  // With `program`.
  std::string_view space;            // The caller's.
};

// Adds it to the metrics, the log, the trace and the program's statistics.
void Report(Service& service, const RunReport& run);

}  // namespace tensord

#endif  // TENSORD_SERVER_RPC_RUN_REPORT_H_
