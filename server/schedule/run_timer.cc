#include "server/schedule/run_timer.h"

namespace tensord {

RunTimer::Lap::Lap(RunTimer& timer, const Caller& caller)
    : timer_(timer),
      caller_(caller),
      end_(absl::Now() + timer.limit_),
      cancellation_(std::min(end_, caller.deadline)) {
  // Under the lock, so that a cancellation is seen either here or by PassOnCancellations.
  const absl::MutexLock lock(timer_.mutex_);
  if (caller_.cancellation.stopped()) cancellation_.Cancel();
  timer_.laps_.insert(this);
}

RunTimer::Lap::~Lap() {
  const absl::MutexLock lock(timer_.mutex_);
  timer_.laps_.erase(this);
}

absl::Status RunTimer::Lap::Explain(const absl::Status& failure) const {
  if (!absl::IsCancelled(failure) && !absl::IsDeadlineExceeded(failure)) return failure;
  if (caller_.cancellation.stopped()) return caller_.cancellation.status();
  if (absl::Now() < end_) return failure;
  return LimitExceeded("max-run-time",
                       absl::StrCat("the run was stopped after the limit of ",
                                    absl::FormatDuration(timer_.limit_), "; nothing was stored"));
}

void RunTimer::PassOnCancellations() {
  const absl::MutexLock lock(mutex_);
  for (Lap* lap : laps_) {
    if (lap->caller_.cancellation.stopped()) lap->cancellation_.Cancel();
  }
}

}  // namespace tensord
