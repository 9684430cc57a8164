// The lanes: which runs start at once, which wait, and in what order.
#include "server/schedule/batcher.h"

#include <algorithm>

#include "kernels/runtime/thread_work.h"
#include "server/schedule/batcher_members.h"
#include "server/schedule/row_shapes.h"

namespace tensord {
namespace {

// A step gives a thread enough to do with this much work.
constexpr size_t kWorkPerThread = size_t{256} << 10;
// Executions of one lane on a GPU: one computes while the other copies. A lookup is all latency.
constexpr int kGpuExecutions = 2;
constexpr int kGpuLookups = 4;
// What is remembered of shapes that no run uses is dropped each time this much has been added.
constexpr size_t kMostNewShapeBytes = size_t{1} << 20;
// How long the executions of some clients may keep all others out of a lane on the CPU.
constexpr absl::Duration kLongestClosure = absl::Seconds(1);

// How many threads a run would keep busy.
int WidthOf(const Binding* first, int threads) {
  if (first == nullptr || first->steps.empty()) return 1;
  return static_cast<int>(
      std::clamp<size_t>(first->work_bytes / first->steps.size() / kWorkPerThread, 1, threads));
}

}  // namespace

Batcher::~Batcher() {
  const absl::MutexLock lock(mutex_);
  mutex_.Await(absl::Condition(+[](int64_t* count) { return *count == 0; }, &servers_));
}

Task<absl::StatusOr<Tensors>> Batcher::Execute(const Run& run) {
  Member member{.run = run};
  if (!TryEnter(member)) {
    run.peer.WillTakeLong();
    const auto wait = [&](auto done) {
      member.resume = std::move(done);
      Wait(member);
    };
    const LaneVerdict verdict = co_await Await<LaneVerdict>(wait);
    WorkFor(run.client);
    if (verdict == LaneVerdict::kJoined) co_return std::move(member.outputs);
  }
  absl::StatusOr<Tensors> outputs;
  if (member.stopped()) {
    outputs = run.context.cancellation.status();
  } else {
    outputs = co_await tensord::Execute(run.plan, run.values, run.first, run.context);
  }
  if (outputs.ok() && run.plan.segments.size() > 1) {
    const absl::MutexLock lock(mutex_);
    member.shapes->See(*outputs, member.rows());
  }
  if (member.lane != nullptr) Leave(*member.lane, member.width, 1, run.client);
  co_return outputs;
}

std::shared_ptr<RowShapes> Batcher::ShapesOf(const Run& run) {
  const std::string& key = run.joinable.key;
  if (const auto it = shapes_.find(key); it != shapes_.end()) return it->second;
  new_shape_bytes_ += key.size() + 128 + run.plan.output_names.size() * sizeof(Shape);
  if (new_shape_bytes_ > kMostNewShapeBytes) {
    absl::erase_if(shapes_, [](const auto& entry) { return entry.second.use_count() == 1; });
    new_shape_bytes_ = 0;
  }
  auto shapes = std::make_shared<RowShapes>();
  if (!KeepsRowsApart(run.plan)) shapes->Refuse();
  return shapes_[key] = std::move(shapes);
}

Batcher::Lane& Batcher::LaneOf(const Run& run) {
  const LaneKey key{run.plan.id, run.target.device, run.joinable.table};
  const auto [it, is_new] = lanes_.try_emplace(key);
  Lane& lane = it->second;
  if (is_new) {
    lane.key = key;
    lane.on_host = run.target.gpu == nullptr;
    const int on_gpu = run.joinable.table != 0 ? kGpuLookups : kGpuExecutions;
    lane.room = lane.width = lane.on_host ? parts_.workers.size() : on_gpu;
  }
  return lane;
}

bool Batcher::TryEnter(Member& member) {
  const Run& run = member.run;
  bool pool_is_full = false;
  if (run.target.gpu == nullptr) {
    const int threads = parts_.workers.size();
    // No execution counts for more than half, so that one long run never closes its lane.
    if (run.joinable.table == 0) member.width = WidthOf(run.first.get(), (threads + 1) / 2);
    pool_is_full = run.target.device->stats().queue_depth >= threads;
  }
  const absl::MutexLock lock(mutex_);
  member.shapes = ShapesOf(run);
  if (run.plan.segments.size() == 1) member.shapes->See(run.first->outputs, member.rows());
  if (member.shapes->refused()) return true;
  // It would only wait in the pool's queue, where nothing can join it.
  if (pool_is_full) return false;
  Lane& lane = LaneOf(run);
  if (lane.room <= 0 || !lane.waiting.empty()) return false;
  lane.room -= member.width;
  ++lane.running;
  lane.leaders.push_back(run.client);
  member.lane = &lane;
  return true;
}

void Batcher::Enqueue(Lane& lane, Member& member) {
  std::deque<Member*>& waiting = lane.waiting;
  if (waiting.empty()) {
    lane.moved = member.waits_since;
  } else {
    const auto own = std::find_if(waiting.rbegin(), waiting.rend(), [&](const Member* other) {
      return other->run.client == member.run.client;
    });
    member.round = (own != waiting.rend() ? *own : waiting.front())->round + 1;
  }
  waiting.insert(std::ranges::upper_bound(waiting, member.round, {}, &Member::round), &member);
}

bool Batcher::Unblock(Lane& lane, absl::Time now) {
  if (!lane.on_host || lane.serving || now - lane.moved < kLongestClosure) return false;
  const auto outsider = std::ranges::find_if(lane.waiting, [&](const Member* member) {
    return std::ranges::count(lane.leaders, member->run.client) == 0;
  });
  if (outsider == lane.waiting.end()) return false;
  (*outsider)->round = lane.waiting.front()->round;
  std::rotate(lane.waiting.begin(), outsider, outsider + 1);
  ++servers_;
  return lane.serving = true;
}

void Batcher::Wait(Member& member) {
  member.waits_since = absl::Now();
  absl::ReleasableMutexLock lock(mutex_);
  Lane& lane = LaneOf(member.run);
  // Under the lock, so that a cancellation is seen either here or by DropStopped.
  const bool stopped = member.stopped();
  if (!stopped) {
    Enqueue(lane, member);
    ++counts_.waiting;
  }
  const bool serve = Advance(lane);
  lock.Release();
  if (serve) StartServing(lane);
  if (stopped) member.Resume(LaneVerdict::kOutside);
}

void Batcher::Leave(Lane& lane, int width, size_t runs, uint64_t leader) {
  absl::ReleasableMutexLock lock(mutex_);
  lane.leaders.erase(std::ranges::find(lane.leaders, leader));
  lane.room += width;
  lane.running -= runs;
  const bool serve = Advance(lane);
  lock.Release();
  if (serve) StartServing(lane);
}

bool Batcher::Advance(Lane& lane) {
  if (lane.serving) return false;
  if (lane.waiting.empty()) {
    if (lane.room == lane.width) lanes_.erase(LaneKey(lane.key));
    return false;
  }
  if (lane.room <= 0) return false;
  ++servers_;
  return lane.serving = true;
}

void Batcher::DropStopped() {
  std::vector<Member*> gone;
  std::vector<Lane*> unblocked;
  const absl::Time now = absl::Now();
  {
    const absl::MutexLock lock(mutex_);
    // A lane that is left without waiting runs is served or has an execution, which will end it.
    for (auto& [key, lane] : lanes_) {
      std::erase_if(lane.waiting, [&](Member* member) {
        const bool stopped = member->stopped();
        if (stopped) gone.push_back(member);
        return stopped;
      });
      if (Unblock(lane, now)) unblocked.push_back(&lane);
    }
    counts_.waiting -= gone.size();
    for (Batch* batch : running_) {
      if (std::ranges::all_of(batch->members, &Member::stopped)) batch->cancellation.Cancel();
    }
  }
  for (Lane* lane : unblocked) StartServing(*lane);
  if (gone.empty()) return;
  // Not here, where gRPC may hold locks, and not in the pool, which may be what they wait for.
  static constexpr auto kAtOnce = [] { return true; };
  watcher_.Await(kAtOnce, absl::ZeroDuration(), [gone = std::move(gone)](bool) {
    for (Member* member : gone) {
      member->EndWait(absl::Now());
      member->Resume(LaneVerdict::kOutside);
    }
  });
}

BatchCounts Batcher::counts() const {
  const absl::MutexLock lock(mutex_);
  return counts_;
}

}  // namespace tensord
