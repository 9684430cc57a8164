#ifndef TENSORD_SERVER_SCHEDULE_WORKLOAD_H_
#define TENSORD_SERVER_SCHEDULE_WORKLOAD_H_

#include <map>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace tensord {

class Device;

// Knows, for each device and class of work, how much has been accepted and how quickly it has
// lately been done, and so refuses at once what would wait too long. Thread-safe.
class Workload {
  struct Queue;

 public:
  struct Run {
    uint64_t client = 0;
    const Device* device = nullptr;
    std::optional<size_t> work_bytes;  // None if it depends on the data.
  };

  // A run, from Enter to Leave.
  struct Entry {
    Queue* queue;
    uint64_t client;
    double work;
    absl::Time start;
  };

  // Nothing is refused while its queue has fewer than `least_runs`.
  Workload(absl::Duration max_backlog, size_t least_runs)
      : max_backlog_(max_backlog), least_runs_(least_runs) {}

  // UNAVAILABLE if the work ahead would take longer than the limit, or than half the time to
  // `deadline`, and the client has its share of it.
  absl::Status Check(const Run& run, absl::Time now, absl::Time deadline);
  Entry Enter(const Run& run, absl::Time now);
  void Leave(const Entry& entry, bool done, absl::Time now);

 private:
  struct Accepted {
    size_t runs = 0;
    double work = 0;
  };
  struct Queue {
    Accepted all;
    absl::flat_hash_map<uint64_t, Accepted> clients;
    // Work done and the busy time that it took, the older the less.
    double work_done = 0;
    double seconds = 0;
    absl::Time counted_until;
    absl::Duration last_stay;
  };

  Queue& QueueOf(const Run& run) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const absl::Duration max_backlog_;
  const size_t least_runs_;
  absl::Mutex mutex_;
  std::map<std::pair<const Device*, int>, Queue> queues_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensord

#endif  // TENSORD_SERVER_SCHEDULE_WORKLOAD_H_
