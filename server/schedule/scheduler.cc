#include "server/schedule/scheduler.h"

#include <algorithm>
#include <chrono>

#include "server/schedule/batcher.h"
#include "server/store/backing.h"

namespace tensord {

absl::Status DrainingError() {
  return MakeError(absl::StatusCode::kUnavailable, "DRAINING", "",
                   "the server is shutting down and takes no new work; try another, or later");
}

Scheduler::Scheduler(const Parts& parts, const RunLimits& limits)
    : parts_(parts),
      limits_(limits),
      requests_(limits.max_requests),
      // Fewer runs than this may be just what keeps the threads busy.
      workload_(limits.max_backlog, std::max(8, 2 * parts.workers.size())),
      timer_(limits.max_run_time),
      turns_(parts.workers),
      batcher_(std::make_unique<Batcher>(parts_, watcher_)) {}

Scheduler::~Scheduler() = default;

absl::StatusOr<FairCount::Part> Scheduler::CountRequest(const Caller& caller) {
  if (FairCount::Part part = requests_.TryTake(caller.client)) return part;
  return MakeError(absl::StatusCode::kUnavailable, "OVERLOADED", "max-requests",
                   absl::StrCat("the server is overloaded: this client can have no more of the ",
                                requests_.limit(),
                                " runs that may be under way (--max-requests); try again later"));
}

void Scheduler::DropStopped() {
  timer_.PassOnCancellations();
  parts_.admission.DropStopped();
  batcher_->DropStopped();
}

// A sweep visits every run that waits, so one for each of many cancellations would be quadratic.
// Long sweeps get a tenth of the time, and what they leave goes at the server's next tick. The
// ticks end with the drain.
void Scheduler::DropStoppedSoon() {
  constexpr int64_t kLongNanos = 20'000;
  const auto now = [] { return std::chrono::steady_clock::now().time_since_epoch().count(); };
  const int64_t start = now();
  if (start < next_sweep_nanos_.load(std::memory_order_relaxed) && !draining()) return;
  DropStopped();
  if (const int64_t took = now() - start; took > kLongNanos) {
    next_sweep_nanos_.store(start + 10 * took, std::memory_order_relaxed);
  }
}

BatchCounts Scheduler::batch_counts() const { return batcher_->counts(); }

Task<absl::StatusOr<int>> Scheduler::Delete(const Caller& caller,
                                            const std::vector<std::string_view>& names) {
  const auto take = [&](auto done) { turns_.Take(caller.scope, names, std::move(done)); };
  const Turns::Turn turn = co_await Await<Turns::Turn>(take);
  TD_CO_RETURN_IF_ERROR(caller.cancellation.status());
  if (!parts_.store.AnyDurable(caller.scope, names)) {
    co_return parts_.store.Commit(caller.scope, {}, names);
  }
  Reservation none;
  co_return co_await CommitDurably(parts_.store, caller.scope, {}, names, caller.cancellation,
                                   none);
}

Task<absl::StatusOr<Reservation>> Scheduler::Reserve(const Caller& caller, size_t bytes) {
  const auto admit = [&](Admission::Granted done) {
    parts_.admission.Admit(
        {.bytes = bytes, .cancellation = &caller.cancellation, .caller = &caller}, std::move(done));
  };
  co_return co_await Await<absl::StatusOr<Reservation>>(admit);
}

}  // namespace tensord
