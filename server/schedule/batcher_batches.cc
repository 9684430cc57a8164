// The Batcher's batches: which of a lane's waiting runs go together, and running them as one.
#include <algorithm>

#include "kernels/runtime/thread_work.h"
#include "server/schedule/batcher_members.h"
#include "server/schedule/joined_run.h"
#include "server/schedule/row_shapes.h"

namespace tensord {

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
    batch.members[0]->Resume(LaneVerdict::kInLane);
  } else if (!batch.members.empty()) {
    const uint64_t leader = batch.members[0]->run.client;
    WorkFor(leader);
    const bool joined = co_await RunBatch(batch);
    // Before leaving, so that streams' next runs find each other waiting.
    const auto resume = [&](int64_t i) {
      batch.members[i]->Resume(joined ? LaneVerdict::kJoined : LaneVerdict::kOutside);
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

}  // namespace tensord
