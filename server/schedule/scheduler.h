#ifndef TENSORD_SERVER_SCHEDULE_SCHEDULER_H_
#define TENSORD_SERVER_SCHEDULE_SCHEDULER_H_

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "kernels/runtime/plan_cache.h"
#include "server/schedule/admission.h"
#include "server/schedule/fair_count.h"
#include "server/schedule/placement.h"
#include "server/schedule/request.h"
#include "server/schedule/run_limits.h"
#include "server/schedule/run_timer.h"
#include "server/schedule/watcher.h"
#include "server/schedule/workload.h"
#include "server/store/store.h"
#include "server/store/turns.h"

namespace tensord {

class Batcher;

struct BatchCounts {
  size_t waiting = 0;  // Runs that are free to be joined, and wait for their turn.
  // Since the start: joined executions that succeeded, their runs, and those redone singly.
  uint64_t batches = 0;
  uint64_t joined_runs = 0;
  uint64_t failed = 0;
};

// Takes a run from its request to its commit. Thread-safe. The arguments of a task outlive it.
class Scheduler {
 public:
  // All of it outlives the scheduler.
  struct Parts {
    Workers& workers;
    PlanCache& plans;
    Store& store;
    Admission& admission;
    Placement& placement;
  };

  Scheduler(const Parts& parts, const RunLimits& limits);
  ~Scheduler();

  // A run that fails has changed nothing, and may have left chunks unread.
  Task<absl::Status> Run(const RunSpec& spec, const Caller& caller, RunPeer& peer,
                         RunOutcome& outcome);

  // Returns how many of the names existed.
  Task<absl::StatusOr<int>> Delete(const Caller& caller,
                                   const std::vector<std::string_view>& names);

  // Waits for memory, for what is not a run. The caller must hold none that only it can free.
  Task<absl::StatusOr<Reservation>> Reserve(const Caller& caller, size_t bytes);

  // One of --max-requests, for a run or for other long work.
  absl::StatusOr<FairCount::Part> CountRequest(const Caller& caller);

  // Ends the waits of runs that are cancelled or late, and stops batches that nobody waits for.
  void DropStopped();
  // The same after one cancellation. It may leave that to the next call of either.
  void DropStoppedSoon();
  BatchCounts batch_counts() const;

  // From now on new runs are UNAVAILABLE. Those that have begun go on.
  void StartDraining() { draining_ = true; }
  bool draining() const { return draining_.load(std::memory_order_relaxed); }

  const Parts& parts() const { return parts_; }
  const RunLimits& limits() const { return limits_; }
  Workload& workload() { return workload_; }
  RunTimer& timer() { return timer_; }
  // For whoever writes to the store without a run.
  Turns& turns() { return turns_; }

 private:
  const Parts parts_;
  const RunLimits limits_;
  FairCount requests_;
  Workload workload_;
  RunTimer timer_;
  Turns turns_;
  Watcher watcher_;
  std::unique_ptr<Batcher> batcher_;
  std::atomic<bool> draining_ = false;
  std::atomic<int64_t> next_sweep_nanos_ = 0;
};

// What a call gets from a server that is shutting down.
absl::Status DrainingError();

}  // namespace tensord

#endif  // TENSORD_SERVER_SCHEDULE_SCHEDULER_H_
