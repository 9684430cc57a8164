#include "kernels/cuda/job_queue.h"

#include <algorithm>
#include <memory>

#include "kernels/tensor/error.h"

namespace tensord::cuda {

JobQueue::JobQueue(Context& context)
    : context_(context), couriers_(context.has_spare_cores() ? 4 : 0) {}

absl::Status JobQueue::Open() {
  constexpr size_t kSpacing = 256;  // Of reports and keys; it keeps the mailboxes aligned.
  constexpr int kBulkSeats = kLanes - kFirstBulkLane;
  const Tuning& tuning = context_.tuning;
  seats_.resize(kBulkSeats + tuning.quick_seats);
  TD_ASSIGN_OR_RETURN(std::byte * keys, context_.memory.AllocateFixed(seats_.size() * kSpacing));
  TD_ASSIGN_OR_RETURN(std::byte * pinned,
                      context_.pinned.AllocateFixed(
                          seats_.size() * kSpacing + kBulkSeats * tuning.bulk_mailbox_bytes +
                          tuning.quick_seats * tuning.quick_mailbox_bytes));
  const absl::MutexLock lock(mutex_);
  for (int i = 0; i < std::ssize(seats_); ++i) {
    const bool quick = i >= kBulkSeats;
    Seat& seat = seats_[i];
    seat.lane = quick ? kQuickLane : kFirstBulkLane + i;
    seat.fault_key = keys + i * kSpacing;
    seat.report = new (pinned) Seat::Report{};
    seat.mailbox = pinned + kSpacing;
    pinned = seat.mailbox + (quick ? tuning.quick_mailbox_bytes : tuning.bulk_mailbox_bytes);
    lines_[quick].free.push_back(&seat);
  }
  return absl::OkStatus();
}

void JobQueue::Submit(Job job, Device::JobDone done) {
  const Clock::time_point now = Clock::now();
  const bool alone = depth_.fetch_add(1, std::memory_order_relaxed) == 0;
  work_bytes_.fetch_add(job.binding->work_bytes, std::memory_order_relaxed);
  if (alone && context_.has_spare_cores()) {
    const Clock::time_point last = last_submitted_.exchange(now, std::memory_order_relaxed);
    if (context_.completions.ClaimIfVacant()) {
      return context_.completions.Post(
          [this, now, job = std::move(job), done = std::move(done)]() mutable {
            Enter(new JobRun(context_, *this, std::move(job), std::move(done), now),
                  /*may_wait=*/false);
          });
    }
    // So that it is up for the next.
    if (absl::FromChrono(now - last) < context_.tuning.warm_spin) context_.completions.Post([] {});
  }
  Enter(new JobRun(context_, *this, std::move(job), std::move(done), now), /*may_wait=*/alone);
}

void JobQueue::Enter(JobRun* run, bool may_wait) {
  Seat* seat = nullptr;
  {
    const absl::MutexLock lock(mutex_);
    Line& line = lines_[run->quick()];
    if (line.free.empty()) return line.waiting.push_back(run);
    seat = line.free.back();
    line.free.pop_back();
  }
  // Callbacks that submit the next job nest, until one is left to the completion thread.
  constexpr int kMostNested = 64;
  thread_local int nested = 0;
  ++nested;
  run->Start(*seat, may_wait && nested <= kMostNested);
  --nested;
}

void JobQueue::Finished(JobRun* run) {
  JobResult result = run->TakeResult();
  Device::JobDone done = run->TakeDone();
  Seat& seat = run->seat();
  const bool quick = run->quick();
  const size_t work_bytes = run->work_bytes();
  const Clock::time_point began = run->compute_began();
  const Clock::time_point ended = run->compute_ended();
  delete run;  // Before the next job starts, which may need its memory.

  JobRun* next = nullptr;
  {
    const absl::MutexLock lock(mutex_);
    if (ended > busy_until_) {  // Time when jobs overlapped counts once.
      const std::chrono::nanoseconds busy = ended - std::max(began, busy_until_);
      busy_nanoseconds_.fetch_add(busy.count(), std::memory_order_relaxed);
      busy_until_ = ended;
    }
    Line& line = lines_[quick];
    if (line.waiting.empty()) {
      line.free.push_back(&seat);
    } else {
      next = line.waiting.front();
      line.waiting.pop_front();
    }
  }
  work_bytes_.fetch_sub(work_bytes, std::memory_order_relaxed);
  const bool others = depth_.fetch_sub(1, std::memory_order_relaxed) > 1;
  if (next != nullptr) next->Start(seat, /*may_wait=*/false);
  if (!others) return std::move(done)(std::move(result));
  couriers_.Deliver([done = std::move(done), result = std::move(result)]() mutable {
    std::move(done)(std::move(result));
  });
}

void JobQueue::Report(DeviceStats& stats) const {
  stats.queue_depth = depth_.load(std::memory_order_relaxed);
  stats.queued_work_bytes = work_bytes_.load(std::memory_order_relaxed);
  stats.busy = absl::Nanoseconds(busy_nanoseconds_.load(std::memory_order_relaxed));
}

}  // namespace tensord::cuda
