#ifndef TENSORD_SERVER_SCHEDULE_RUN_TIMER_H_
#define TENSORD_SERVER_SCHEDULE_RUN_TIMER_H_

#include "absl/container/flat_hash_set.h"
#include "absl/synchronization/mutex.h"
#include "server/schedule/request.h"

namespace tensord {

// Holds runs to --max-run-time. A caller's cancellation is its whole call's, so each timed run gets
// one of its own. Thread-safe.
class RunTimer {
 public:
  // Times one run, from now until destroyed.
  class Lap {
   public:
    Lap(RunTimer& timer, const Caller& caller);
    Lap(const Lap&) = delete;
    Lap& operator=(const Lap&) = delete;
    ~Lap();

    const Cancellation& cancellation() const { return cancellation_; }
    // `failure`; or, if it only says that the run was stopped, the reason for that.
    absl::Status Explain(const absl::Status& failure) const;

   private:
    friend class RunTimer;

    RunTimer& timer_;
    const Caller& caller_;
    const absl::Time end_;
    Cancellation cancellation_;
  };

  explicit RunTimer(absl::Duration limit) : limit_(limit) {}

  // Stops the runs whose callers have gone.
  void PassOnCancellations();

 private:
  const absl::Duration limit_;
  absl::Mutex mutex_;
  absl::flat_hash_set<Lap*> laps_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensord

#endif  // TENSORD_SERVER_SCHEDULE_RUN_TIMER_H_
