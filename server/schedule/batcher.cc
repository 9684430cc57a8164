#include "server/schedule/batcher.h"

#include <algorithm>

#include "kernels/runtime/thread_work.h"
#include "server/schedule/joined_run.h"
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

enum class Verdict : uint8_t {
  kInLane,   // Run alone, and then leave the lane.
  kOutside,  // Run alone, or find that the run is stopped.
  kJoined,   // The outputs are there.
};

// How many threads a run would keep busy.
int WidthOf(const Binding* first, int threads) {
  if (first == nullptr || first->steps.empty()) return 1;
  return static_cast<int>(
      std::clamp<size_t>(first->work_bytes / first->steps.size() / kWorkPerThread, 1, threads));
}

}  // namespace

struct Batcher::Member {
  const Run& run;
  std::shared_ptr<RowShapes> shapes;
  int width = 1;
  uint64_t round = 0;
  Lane* lane = nullptr;  // While it runs alone in one.
  absl::Time waits_since;
  absl::AnyInvocable<void(Verdict) &&> resume;
  Tensors outputs;

  int64_t rows() const { return run.joinable.rows; }
  bool stopped() const { return run.context.cancellation.stopped(); }
  void EndWait(absl::Time now) const { run.context.timing.queue += now - waits_since; }
  // The member may be gone by the time it returns.
  void Resume(Verdict verdict) { std::exchange(resume, nullptr)(verdict); }
};

struct Batcher::Batch {
  std::vector<Member*> members;
  int64_t rows = 0;  // Without padding.
  int width = 0;
  Cancellation cancellation;
};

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
    const Verdict verdict = co_await Await<Verdict>(wait);
    WorkFor(run.client);
    if (verdict == Verdict::kJoined) co_return std::move(member.outputs);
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
  if (stopped) member.Resume(Verdict::kOutside);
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

void Batcher::Gather(Lane& lane, Batch& batch) {
  if (lane.waiting.empty()) return;
  Member* const oldest = lane.waiting.front();
  const int64_t max_rows = oldest->run.joinable.max_rows;
  const auto may_join = [&](const Member* member) {
    return member->shapes == oldest->shapes && member->shapes->Allows(member->rows()) &&
           !member->stopped();
  };
  // Executions share the pool's threads, so one that is much larger than the others ends much
  // later, and its runs make the tail of the latencies.
  const size_t all_runs = lane.running + lane.waiting.size();
  const bool shares = lane.on_host && lane.width > 1;
  const size_t most_runs = shares ? std::max<size_t>(4, (all_runs + 3) / 4) : all_runs;
  batch.members = {oldest};
  batch.rows = oldest->rows();
  // The most runs that need no padding, and their rows.
  size_t exact_count = 1;
  int64_t exact_rows = 0;
  if (may_join(oldest)) {
    for (Member* member : lane.waiting) {
      if (batch.rows == max_rows || batch.members.size() == most_runs) break;
      if (member == oldest || member->rows() > max_rows - batch.rows || !may_join(member)) continue;
      batch.members.push_back(member);
      batch.rows += member->rows();
      if (BatchSize(batch.rows, max_rows) != batch.rows) continue;
      exact_count = batch.members.size();
      exact_rows = batch.rows;
    }
  }
  // Padding is work thrown away, whereas the few newest runs lose little by leading the next batch.
  if (exact_rows >= batch.rows - batch.rows / 4) {
    batch.members.resize(exact_count);
    batch.rows = exact_rows;
  }

  const absl::Time now = absl::Now();
  for (Member* member : batch.members) {
    member->EndWait(now);
    batch.width += member->width;
  }
  batch.width = lane.on_host ? std::min(batch.width, (lane.width + 1) / 2) : 1;
  size_t taken = 0;
  std::erase_if(lane.waiting, [&](const Member* member) {
    const bool is_taken = taken < batch.members.size() && member == batch.members[taken];
    taken += is_taken ? 1 : 0;
    return is_taken;
  });
  counts_.waiting -= taken;
  lane.room -= batch.width;
  lane.running += taken;
  lane.leaders.push_back(oldest->run.client);
  lane.moved = now;
}

void Batcher::StartServing(Lane& lane) {
  // On the CPU a batch is gathered as late as can be, once a thread is free. A GPU must not wait
  // for the pool, unless jobs that end within Submit have nested too deeply.
  constexpr int kMostNested = 8;
  thread_local int nested = 0;
  if (lane.on_host || nested >= kMostNested) {
    // As the server's own work, or the lane would wait for the share of whoever left it last.
    const uint64_t client = WorkingFor();
    WorkFor(0);
    parts_.workers.Post([this, &lane] { Serve(lane); });
    WorkFor(client);
    return;
  }
  ++nested;
  Serve(lane);
  --nested;
}

Detached Batcher::Serve(Lane& lane) {
  Batch batch;
  bool serve_more = false;
  {
    const absl::MutexLock lock(mutex_);
    Gather(lane, batch);
    if (batch.members.size() > 1) running_.push_back(&batch);
    lane.serving = false;
    serve_more = Advance(lane);
  }
  if (serve_more) StartServing(lane);

  if (batch.members.size() == 1) {
    batch.members[0]->lane = &lane;
    batch.members[0]->Resume(Verdict::kInLane);
  } else if (!batch.members.empty()) {
    const uint64_t leader = batch.members[0]->run.client;
    WorkFor(leader);
    const bool joined = co_await RunBatch(batch);
    // Before leaving, so that streams' next runs find each other waiting.
    const auto resume = [&](int64_t i) {
      batch.members[i]->Resume(joined ? Verdict::kJoined : Verdict::kOutside);
    };
    // A GPU has few executions, whose threads could not send all its replies.
    if (joined && !lane.on_host) {
      parts_.workers.ParallelFor(std::ssize(batch.members), resume);
    } else {
      for (int64_t i = 0; i < std::ssize(batch.members); ++i) resume(i);
    }
    Leave(lane, batch.width, batch.members.size(), leader);
  }
  const absl::MutexLock lock(mutex_);
  --servers_;
}

Task<bool> Batcher::RunBatch(Batch& batch) {
  const Member& oldest = *batch.members[0];
  std::vector<JoinedPart> parts;
  parts.reserve(batch.members.size());
  for (const Member* member : batch.members) {
    parts.push_back({member->run.joinable, member->run.values});
  }
  const int64_t size = BatchSize(batch.rows, oldest.run.joinable.max_rows);
  const absl::Time start = absl::Now();
  JoinedReport report;
  const absl::StatusOr<Tensors> outputs = co_await ExecuteJoined(
      parts_, oldest.run.plan, oldest.run.target, parts, size, batch.cancellation, report);
  bool joined = false;
  {
    const absl::MutexLock lock(mutex_);
    std::erase(running_, &batch);
    if (report.refuses_size) oldest.shapes->Refuse();
    joined = outputs.ok() && oldest.shapes->See(*outputs, size);
    if (joined) {
      ++counts_.batches;
      counts_.joined_runs += parts.size();
    } else if (!batch.cancellation.stopped()) {
      ++counts_.failed;
    }
  }
  if (!joined) {
    const absl::Duration lost = absl::Now() - start;
    for (const Member* member : batch.members) member->run.context.timing.queue += lost;
    co_return false;
  }

  int64_t first = 0;
  for (Member* member : batch.members) {
    member->outputs = RowsOf(*outputs, first, member->rows());
    first += member->rows();
    RunOutcome& outcome = member->run.outcome;
    outcome.joined_runs = static_cast<int>(parts.size());
    outcome.joined_rows = batch.rows;
    outcome.first_of_batch = member == &oldest;
    outcome.timing.queue += report.timing.queue;
    outcome.timing.compute += report.timing.compute;
    outcome.timing.transfer += report.timing.transfer;
  }
  co_return true;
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
      member->Resume(Verdict::kOutside);
    }
  });
}

BatchCounts Batcher::counts() const {
  const absl::MutexLock lock(mutex_);
  return counts_;
}

}  // namespace tensord
