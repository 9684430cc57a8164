// One execution for several runs: their inputs joined, and the outputs split.
#ifndef TENSORD_SERVER_SCHEDULE_JOINED_RUN_H_
#define TENSORD_SERVER_SCHEDULE_JOINED_RUN_H_

#include "server/schedule/joinable.h"

namespace tensord {

// A run whose inputs are ready at its target.
struct JoinedPart {
  const Joinable& joinable;
  const Values& values;  // Only read, so that the run can still go alone.
};

struct JoinedReport {
  Timing timing;
  bool refuses_size = false;  // The plan does not take inputs of so many rows.
};

// Executes `plan` once on the rows of all `parts`, the last of them repeated to make up `rows`.
// Takes memory of its own from admission, and fails rather than wait for it.
Task<absl::StatusOr<Tensors>> ExecuteJoined(const Scheduler::Parts& server, const Plan& plan,
                                            const Target& target,
                                            absl::Span<const JoinedPart> parts, int64_t rows,
                                            const Cancellation& cancellation, JoinedReport& report);

// `count` rows of each tensor, from `first` on. They share its buffer, and so its charge.
Tensors RowsOf(const Tensors& joined, int64_t first, int64_t count);

}  // namespace tensord

#endif  // TENSORD_SERVER_SCHEDULE_JOINED_RUN_H_
