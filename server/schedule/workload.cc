#include "server/schedule/workload.h"

#include <algorithm>

#include "kernels/runtime/thread_work.h"
#include "kernels/tensor/error.h"

namespace tensord {

Workload::Queue& Workload::QueueOf(const Run& run) {
  return queues_[{run.device, run.work_bytes ? WorkClass(*run.work_bytes) : kWorkClasses}];
}

absl::Status Workload::Check(const Run& run, absl::Time now, absl::Time deadline) {
  // Those that flood are refused first, which leaves this much more for a client with no run yet.
  constexpr double kForNewcomers = 1.5;
  const absl::Duration patience = std::min(max_backlog_, (deadline - now) / 2);
  absl::ReleasableMutexLock lock(mutex_);
  const Queue& queue = QueueOf(run);
  // The rate of a server that was nearly idle says little, so runs must really have been slow.
  const absl::Duration silence = now - queue.counted_until;
  if (queue.all.runs < least_runs_ || std::max(queue.last_stay, silence) <= patience / 4) {
    return absl::OkStatus();
  }
  if (queue.work_done == 0 && silence <= patience) return absl::OkStatus();
  // If none has ever been done, at best one is about to be.
  const double rate = queue.work_done != 0 ? queue.work_done / std::max(queue.seconds, 1e-9)
                                           : queue.all.work / static_cast<double>(queue.all.runs) /
                                                 std::max(absl::ToDoubleSeconds(silence), 1e-9);
  const double allowed = rate * absl::ToDoubleSeconds(patience);
  if (queue.all.work <= allowed) return absl::OkStatus();
  if (const auto own = queue.clients.find(run.client); own != queue.clients.end()) {
    const auto clients = static_cast<double>(queue.clients.size());
    if (own->second.work * clients <= allowed) return absl::OkStatus();
  } else {
    // Time is shared, so no other client does more before this run ends than the run itself takes.
    const auto work = static_cast<double>(run.work_bytes.value_or(1));
    double before = 0;
    for (const auto& [client, accepted] : queue.clients) before += std::min(accepted.work, work);
    if (queue.clients.size() < least_runs_ || before <= kForNewcomers * allowed) {
      return absl::OkStatus();
    }
  }
  const absl::Duration ahead = absl::Seconds(queue.all.work / rate);
  lock.Release();
  return MakeError(
      absl::StatusCode::kUnavailable, "OVERLOADED", "max-backlog",
      absl::StrCat("the server is overloaded: the runs ahead of this one would take about ",
                   absl::FormatDuration(absl::Ceil(ahead, absl::Milliseconds(1))),
                   ", which is over ",
                   patience < max_backlog_ ? "half the time to its deadline"
                                           : absl::FormatDuration(max_backlog_),
                   " (--max-backlog); try again later"));
}

Workload::Entry Workload::Enter(const Run& run, absl::Time now) {
  const auto work = static_cast<double>(run.work_bytes.value_or(1));
  const absl::MutexLock lock(mutex_);
  Queue& queue = QueueOf(run);
  if (queue.all.runs == 0) {
    queue.all.work = 0;  // Not what rounding has left.
    queue.counted_until = now;
    queue.last_stay = absl::ZeroDuration();
  }
  for (Accepted* accepted : {&queue.all, &queue.clients[run.client]}) {
    ++accepted->runs;
    accepted->work += work;
  }
  return {&queue, run.client, work, now};
}

void Workload::Leave(const Entry& entry, bool done, absl::Time now) {
  constexpr double kMemorySeconds = 1;
  const absl::MutexLock lock(mutex_);
  Queue& queue = *entry.queue;
  Accepted& own = queue.clients[entry.client];
  for (Accepted* accepted : {&queue.all, &own}) {
    --accepted->runs;
    accepted->work -= entry.work;
  }
  if (own.runs == 0) queue.clients.erase(entry.client);
  const double passed = std::max(absl::ToDoubleSeconds(now - queue.counted_until), 0.0);
  const double kept = kMemorySeconds / (kMemorySeconds + passed);
  queue.seconds = queue.seconds * kept + passed;
  queue.work_done = queue.work_done * kept + (done ? entry.work : 0);
  queue.counted_until = now;
  queue.last_stay = now - entry.start;
}

}  // namespace tensord
