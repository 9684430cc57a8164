#ifndef TENSORD_SERVER_SCHEDULE_BATCHER_H_
#define TENSORD_SERVER_SCHEDULE_BATCHER_H_

#include <deque>
#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "server/schedule/joinable.h"

namespace tensord {

class RowShapes;

// Executes joinable runs. Each program or table has a lane on each device, which lets in only as
// many executions as keep the device busy. A run that finds room starts at once. The others wait,
// in rounds of one for each client, and when room comes the first takes along all that can be
// joined with it. Thread-safe.
class Batcher {
 public:
  // A run that holds its memory, and whose inputs are at the device. All of it outlives Execute.
  struct Run {
    const Joinable& joinable;
    const Plan& plan;
    std::shared_ptr<const Binding> first;  // Null only if the plan has several segments.
    const Target& target;
    Values& values;
    const ExecutionContext& context;  // For running alone.
    RunPeer& peer;
    RunOutcome& outcome;  // Gets the facts of the batch.
    uint64_t client;
  };

  // Both outlive it.
  Batcher(const Scheduler::Parts& parts, Watcher& watcher) : parts_(parts), watcher_(watcher) {}
  // No run is left. Waits for the threads that have served the last ones to leave.
  ~Batcher();

  // Gives what tensord::Execute would give the run alone, errors too.
  Task<absl::StatusOr<Tensors>> Execute(const Run& run);

  // Sends away the waiting runs that are stopped, and stops each batch that has no others.
  void DropStopped();
  BatchCounts counts() const;

 private:
  struct Member;
  struct Batch;
  // A plan, a device and, for lookups, a table.
  using LaneKey = std::tuple<uint64_t, const Device*, uint64_t>;
  struct Lane {
    LaneKey key;
    bool on_host = false;
    int room = 0;          // What is left of the device, in the units of Member::width.
    int width = 0;         // The whole of it.
    bool serving = false;  // Serve is about to take runs.
    size_t running = 0;    // Runs, not executions.
    std::deque<Member*> waiting;
    std::vector<uint64_t> leaders;              // The client of the first run of each execution.
    absl::Time moved = absl::InfiniteFuture();  // When a run last began to wait alone, or began.
  };

  // Returns false if the run must wait.
  bool TryEnter(Member& member);
  void Wait(Member& member);
  void Leave(Lane& lane, int width, size_t runs, uint64_t leader);
  void StartServing(Lane& lane);
  // Runs the oldest run that waits, with those that can join it.
  Detached Serve(Lane& lane);
  // Returns false if the members must run singly.
  Task<bool> RunBatch(Batch& batch);

  std::shared_ptr<RowShapes> ShapesOf(const Run& run) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Lane& LaneOf(const Run& run) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Gather(Lane& lane, Batch& batch) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  static void Enqueue(Lane& lane, Member& member);
  // Lets another client's run into a lane that long executions have kept closed.
  bool Unblock(Lane& lane, absl::Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Returns whether the caller must call StartServing. If not, the lane may be gone.
  bool Advance(Lane& lane) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Scheduler::Parts& parts_;
  Watcher& watcher_;

  mutable absl::Mutex mutex_;
  absl::node_hash_map<LaneKey, Lane> lanes_ ABSL_GUARDED_BY(mutex_);  // Only those in use.
  // By Joinable::key. Runs may be joined if they have the same entry.
  absl::flat_hash_map<std::string, std::shared_ptr<RowShapes>> shapes_ ABSL_GUARDED_BY(mutex_);
  size_t new_shape_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  std::vector<Batch*> running_ ABSL_GUARDED_BY(mutex_);
  int64_t servers_ ABSL_GUARDED_BY(mutex_) = 0;  // Calls of Serve that have not ended.
  BatchCounts counts_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensord

#endif  // TENSORD_SERVER_SCHEDULE_BATCHER_H_
