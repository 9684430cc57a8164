#include "server/schedule/admission.h"

#include <algorithm>

#include "kernels/tensor/error.h"

namespace tensord {

Admission::Admission(size_t limit, absl::Duration max_wait, Workers& workers)
    : limit_(limit), small_share_(limit / 16), max_wait_(max_wait), workers_(workers) {}

bool Admission::IsSmall(size_t bytes) const {
  return bytes <= std::min(size_t{1} << 20, small_share_ / 4);
}

size_t Admission::Total() const { return small_.used + large_.used + resident_.used; }

bool Admission::Fits(size_t bytes) const {
  if (!IsSmall(bytes)) {
    return resident_.used + large_.used + std::max(small_.used, small_share_) + bytes <= limit_;
  }
  return Total() + bytes <= limit_ && (large_.queue.empty() || small_.used + bytes <= small_share_);
}

absl::Status Admission::CouldEverFit(size_t bytes) const {
  const size_t room =
      limit_ - std::min(limit_, resident_.used + (IsSmall(bytes) ? 0 : small_share_));
  if (bytes <= room) return absl::OkStatus();
  return LimitExceeded(
      "max-memory", absl::StrCat("this needs ", FormatBytes(bytes),
                                 " of memory, but one request can have at most ", FormatBytes(room),
                                 ": resident tensors hold ", FormatBytes(resident_.used),
                                 " of the limit of ", FormatBytes(limit_)));
}

absl::Status Admission::Overloaded(std::string_view why) const {
  return MakeError(
      absl::StatusCode::kUnavailable, "OVERLOADED", "max-memory",
      absl::StrCat("the server is overloaded: ", FormatBytes(Total()), " of ", FormatBytes(limit_),
                   " (--max-memory) are in use, and ", why, "; try again later"));
}

absl::StatusOr<Reservation> Admission::TakeNow(size_t bytes) {
  TD_RETURN_IF_ERROR(CouldEverFit(bytes));
  Pool& pool = IsSmall(bytes) ? small_ : large_;
  if (!pool.queue.empty() || !Fits(bytes)) return absl::UnavailableError("");
  pool.used += bytes;
  return Reservation(&pool, bytes);
}

absl::StatusOr<Reservation> Admission::TryAdmit(size_t bytes) {
  const absl::MutexLock lock(mutex_);
  return TakeNow(bytes);
}

void Admission::Admit(const Request& request, Granted granted) {
  absl::ReleasableMutexLock lock(mutex_);
  absl::StatusOr<Reservation> answer = TakeNow(request.bytes);
  if (absl::IsUnavailable(answer.status())) {
    std::deque<Waiter>& queue = (IsSmall(request.bytes) ? small_ : large_).queue;
    // Under the lock, so that a cancellation is seen either here or by DropStopped.
    if (request.cancellation != nullptr && request.cancellation->stopped()) {
      answer = request.cancellation->status();
    } else if (!queue.empty() && held_by_waiters_ + request.held_bytes > limit_ / 2) {
      answer = Overloaded("the queue is full");
    } else {
      held_by_waiters_ += request.held_bytes;
      queue.push_back({request, absl::Now() + max_wait_, std::move(granted)});
      return;
    }
  }
  lock.Release();
  std::move(granted)(std::move(answer));
}

absl::Status Admission::MakeResident(Buffer& buffer) {
  if (buffer.device() != nullptr || buffer.charge().budget() == &resident_) return absl::OkStatus();
  if (!buffer.charged()) return absl::OkStatus();  // It is empty.
  const absl::MutexLock lock(mutex_);
  const size_t bytes = buffer.charge().bytes();
  if (resident_.used + bytes > limit_ - small_share_) {
    return LimitExceeded(
        "max-memory", absl::StrCat("resident tensors hold ", FormatBytes(resident_.used), ", and ",
                                   FormatBytes(bytes), " more would pass their part, ",
                                   FormatBytes(limit_ - small_share_), ", of the limit"));
  }
  (buffer.charge().budget() == &small_ ? small_ : large_).used -= bytes;
  resident_.used += bytes;
  buffer.charge().Rehome(&resident_);
  Wake();
  return absl::OkStatus();
}

void Admission::Answer(Waiter& waiter, absl::StatusOr<Reservation> answer) {
  held_by_waiters_ -= waiter.request.held_bytes;
  // Memory is given back under all kinds of locks, so the waiter never goes on from here.
  workers_.Post([granted = std::exchange(waiter.granted, nullptr),
                 answer = std::move(answer)]() mutable { std::move(granted)(std::move(answer)); });
}

void Admission::Wake() {
  for (Pool* pool : {&large_, &small_}) {
    for (; !pool->queue.empty(); pool->queue.pop_front()) {
      Waiter& waiter = pool->queue.front();
      const size_t bytes = waiter.request.bytes;
      if (absl::Status status = CouldEverFit(bytes); !status.ok()) {
        Answer(waiter, std::move(status));
        continue;
      }
      if (!Fits(bytes)) break;
      pool->used += bytes;
      Answer(waiter, Reservation(pool, bytes));
    }
  }
}

void Admission::DropStopped() {
  const absl::Time now = absl::Now();
  const absl::MutexLock lock(mutex_);
  for (Pool* pool : {&large_, &small_}) {
    for (Waiter& waiter : pool->queue) {
      const Cancellation* cancellation = waiter.request.cancellation;
      if (cancellation != nullptr && cancellation->stopped()) {
        Answer(waiter, cancellation->status());
      } else if (now >= waiter.give_up) {
        Answer(waiter,
               Overloaded(absl::StrCat("none came free in ", absl::FormatDuration(max_wait_),
                                       " (--max-queue-wait)")));
      }
    }
    std::erase_if(pool->queue, [](const Waiter& waiter) { return waiter.granted == nullptr; });
  }
  Wake();
}

size_t Admission::used() const {
  const absl::MutexLock lock(mutex_);
  return Total();
}

size_t Admission::waiting() const {
  const absl::MutexLock lock(mutex_);
  return small_.queue.size() + large_.queue.size();
}

absl::Status Admission::Pool::TryTake(size_t bytes) {
  const absl::MutexLock lock(admission_.mutex_);
  TD_RETURN_IF_ERROR(admission_.CouldEverFit(bytes));
  if (!admission_.Fits(bytes)) {
    return admission_.Overloaded(absl::StrCat("this run needs ", FormatBytes(bytes), " more"));
  }
  used += bytes;
  return absl::OkStatus();
}

void Admission::Pool::Give(size_t bytes) {
  const absl::MutexLock lock(admission_.mutex_);
  used -= bytes;
  admission_.Wake();
}

}  // namespace tensord
