// What batcher.cc and batcher_batches.cc share.
#ifndef TENSORD_SERVER_SCHEDULE_BATCHER_MEMBERS_H_
#define TENSORD_SERVER_SCHEDULE_BATCHER_MEMBERS_H_

#include <memory>
#include <utility>
#include <vector>

#include "server/schedule/batcher.h"

namespace tensord {

// What a run that has waited is told.
enum class LaneVerdict : uint8_t {
  kInLane,   // Run alone, and then leave the lane.
  kOutside,  // Run alone, or find that the run is stopped.
  kJoined,   // The outputs are there.
};

struct Batcher::Member {
  const Run& run;
  std::shared_ptr<RowShapes> shapes;
  int width = 1;
  uint64_t round = 0;
  Lane* lane = nullptr;  // While it runs alone in one.
  absl::Time waits_since;
  absl::AnyInvocable<void(LaneVerdict) &&> resume;
  Tensors outputs;

  int64_t rows() const { return run.joinable.rows; }
  bool stopped() const { return run.context.cancellation.stopped(); }
  void EndWait(absl::Time now) const { run.context.timing.queue += now - waits_since; }
  // The member may be gone by the time it returns.
  void Resume(LaneVerdict verdict) { std::exchange(resume, nullptr)(verdict); }
};

struct Batcher::Batch {
  std::vector<Member*> members;
  int64_t rows = 0;  // Without padding.
  int width = 0;
  Cancellation cancellation;
};

}  // namespace tensord

#endif  // TENSORD_SERVER_SCHEDULE_BATCHER_MEMBERS_H_
