#include "server/store/program_statistics.h"

#include "absl/time/clock.h"

namespace tensord {

void ProgramStatistics::Add(const Run& run) {
  // Clients choose the sizes, so only this many are told apart.
  constexpr size_t kMostSizes = 1024;
  const absl::Time now = absl::Now();
  const absl::MutexLock lock(mutex_);
  totals_.last_run = now;
  Sum& sum = run.ok ? totals_.succeeded : totals_.failed;
  ++sum.count;
  sum.time += now - run.start;
  if (!run.ok) return;
  totals_.timing.queue += run.timing.queue;
  totals_.timing.compute += run.timing.compute;
  totals_.timing.transfer += run.timing.transfer;
  totals_.rows += run.rows;
  if (run.executed_rows < 0) return;
  ++totals_.executions;
  auto& by_rows = totals_.compute_by_rows;
  if (by_rows.size() == kMostSizes && !by_rows.contains(run.executed_rows)) return;
  Sum& of_size = by_rows[run.executed_rows];
  ++of_size.count;
  of_size.time += run.timing.compute;
}

ProgramStatistics::Totals ProgramStatistics::totals() const {
  const absl::MutexLock lock(mutex_);
  return totals_;
}

}  // namespace tensord
