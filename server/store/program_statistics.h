#ifndef TENSORD_SERVER_STORE_PROGRAM_STATISTICS_H_
#define TENSORD_SERVER_STORE_PROGRAM_STATISTICS_H_

#include <map>

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "kernels/runtime/device.h"

namespace tensord {

// What the runs of one version of a program have added up to. Thread-safe.
struct ProgramStatistics {
 public:
  struct Sum {
    uint64_t count = 0;
    absl::Duration time;
  };
  struct Totals {
    Sum succeeded;
    Sum failed;
    absl::Time last_run = absl::UnixEpoch();
    // The rest is of the runs that succeeded.
    Timing timing;
    uint64_t rows = 0;
    uint64_t executions = 0;
    std::map<int64_t, Sum> compute_by_rows;  // Of executions.
  };
  struct Run {
    bool ok = false;
    absl::Time start;
    Timing timing;
    int64_t rows = 0;
    // Those of the whole execution, for one of the runs that shared it; -1 for the others.
    int64_t executed_rows = -1;
  };

  void Add(const Run& run);
  Totals totals() const;

 private:
  mutable absl::Mutex mutex_;
  Totals totals_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensord

#endif  // TENSORD_SERVER_STORE_PROGRAM_STATISTICS_H_
