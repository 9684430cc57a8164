// Which runs may share an execution, and with which.
#ifndef TENSORD_SERVER_SCHEDULE_JOINABLE_H_
#define TENSORD_SERVER_SCHEDULE_JOINABLE_H_

#include <optional>
#include <string>

#include "server/schedule/run_inputs.h"

namespace tensord {

// A run whose inline inputs may be continued, along their first axis, by those of others.
struct Joinable {
  // Equal for runs that may be joined.
  std::string key;
  absl::InlinedVector<int, 4> inputs;  // The inline ones.
  int64_t rows = 0;
  int64_t max_rows = 0;  // Of a batch.
  uint64_t table = 0;    // For a lookup, the version of its table; else 0.
};

// Nullopt if the run cannot be joined or would gain nothing. The refs of `inputs` are read. `first`
// is the binding of the first segment, or null.
std::optional<Joinable> AsJoinable(const RunSpec& spec, const Scope& scope, const Plan& plan,
                                   const Binding* first, const Target& target, RunInputs& inputs);

// False if an operator is known to give a row other results in a batch than alone, or if the
// elements decide how many results there are. For the rest, max_batch is the client's promise.
bool KeepsRowsApart(const Plan& plan);

// The least size from `rows` on that batches come in: any up to 16, then four in each doubling, and
// `max_rows`. Each size is a binding, so there must be few.
int64_t BatchSize(int64_t rows, int64_t max_rows);

}  // namespace tensord

#endif  // TENSORD_SERVER_SCHEDULE_JOINABLE_H_
