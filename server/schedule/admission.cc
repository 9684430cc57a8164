#include "server/schedule/admission.h"

#include <algorithm>
#include <tuple>

#include "kernels/runtime/thread_work.h"
#include "kernels/tensor/error.h"

namespace tensord {
namespace {

// A client takes no more once it holds this many times what is left, so some is left for the next.
constexpr size_t kSmallGreed = 16;
constexpr size_t kQueueGreed = 4;
constexpr absl::Duration kReviewInterval = absl::Milliseconds(500);

size_t Less(size_t total, size_t part) { return total - std::min(total, part); }

}  // namespace

Admission::Admission(size_t limit, absl::Duration max_wait, Workers& workers,
                     const AdmissionOptions& options)
    : limit_(limit),
      small_share_(limit / 16),
      max_resident_(std::min(options.max_resident, limit - small_share_)),
      max_queued_(std::min(options.max_queued, limit / 2)),
      max_wait_(max_wait),
      workers_(workers),
      usage_(options.usage) {}

bool Admission::IsSmall(size_t bytes) const {
  return bytes <= std::min(size_t{1} << 20, small_share_ / 4);
}

Admission::Pool& Admission::PoolFor(size_t bytes, const Caller* caller) {
  Client& client = ClientOf(caller);
  return IsSmall(bytes) ? client.small : client.large;
}

std::vector<Admission::Pool*>& Admission::Queues(Kind kind) {
  return kind == Kind::kSmall ? small_queues_ : large_queues_;
}

size_t& Admission::Used(Kind kind) {
  if (kind == Kind::kResident) return resident_;
  return kind == Kind::kSmall ? small_ : large_;
}

void Admission::Add(Pool& pool, size_t bytes) {
  pool.used += bytes;
  Used(pool.kind) += bytes;
  if (pool.kind != Kind::kResident) pool.space.running += bytes;
}

void Admission::Subtract(Pool& pool, size_t bytes) {
  pool.used -= bytes;
  Used(pool.kind) -= bytes;
  if (pool.kind != Kind::kResident) pool.space.running -= bytes;
}

size_t Admission::Total() const { return small_ + large_ + resident_; }

bool Admission::Fits(const Pool& pool, size_t bytes) {
  if (!IsSmall(bytes)) return resident_ + large_ + std::max(small_, small_share_) + bytes <= limit_;
  size_t room = Less(limit_, Total());
  if (Next(Kind::kLarge) != nullptr) room = std::min(room, Less(small_share_, small_));
  return bytes <= room && (pool.kind != Kind::kSmall || pool.used / kSmallGreed <= room);
}

absl::Status Admission::CouldEverFit(const Space& space, size_t bytes) const {
  if (space.quota != 0) TD_RETURN_IF_ERROR(CouldEverFitQuota(space, bytes));
  const size_t room = Less(limit_, resident_ + (IsSmall(bytes) ? 0 : small_share_));
  if (bytes <= room) return absl::OkStatus();
  return LimitExceeded(
      "max-memory", absl::StrCat("this needs ", FormatBytes(bytes),
                                 " of memory, but one request can have at most ", FormatBytes(room),
                                 ": resident tensors hold ", FormatBytes(resident_),
                                 " of the limit of ", FormatBytes(limit_)));
}

absl::Status Admission::Overloaded(const Space& space, size_t bytes, std::string_view why) const {
  const bool by_quota = !FitsQuota(space, bytes);
  const std::string what =
      by_quota
          ? absl::StrCat("this token is overloaded: ", FormatBytes(space.kept() + space.running),
                         " of its quota of ", FormatBytes(space.quota), " (--token-file)")
          : absl::StrCat("the server is overloaded: ", FormatBytes(Total()), " of ",
                         FormatBytes(limit_), " (--max-memory)");
  return MakeError(absl::StatusCode::kUnavailable, "OVERLOADED",
                   by_quota ? "token-file" : "max-memory",
                   absl::StrCat(what, " are in use, and ", why, "; try again later"));
}

absl::StatusOr<Reservation> Admission::TakeNow(Pool& pool, size_t bytes) {
  TD_RETURN_IF_ERROR(CouldEverFit(pool.space, bytes));
  if (!pool.queue.empty() || Next(pool.kind) != nullptr || !Fits(pool, bytes) ||
      !FitsQuota(pool.space, bytes)) {
    return absl::UnavailableError("");
  }
  Add(pool, bytes);
  return Reservation(&pool, bytes);
}

absl::StatusOr<Reservation> Admission::TryAdmit(size_t bytes, const Caller* caller) {
  const absl::MutexLock lock(mutex_);
  return TakeNow(PoolFor(bytes, caller), bytes);
}

bool Admission::QueueHasRoom(const Client& client, size_t held_bytes) const {
  if (waiting_ == 0) return true;
  // One huge message does not keep out the small ones of other clients.
  if (client.queued == 0 && held_bytes <= max_queued_ / 1024) return true;
  return queued_ + held_bytes <= max_queued_ &&
         client.queued / kQueueGreed <= max_queued_ - queued_ - held_bytes;
}

void Admission::Admit(const Request& request, Granted granted) {
  absl::ReleasableMutexLock lock(mutex_);
  Pool& pool = PoolFor(request.bytes, request.caller);
  absl::StatusOr<Reservation> answer = TakeNow(pool, request.bytes);
  if (absl::IsUnavailable(answer.status())) {
    // Under the lock, so that a cancellation is seen either here or by DropStopped.
    if (request.cancellation != nullptr && request.cancellation->stopped()) {
      answer = request.cancellation->status();
    } else if (!QueueHasRoom(*pool.client, request.held_bytes)) {
      answer = Overloaded(pool.space, request.bytes, "the queue is full");
    } else {
      queued_ += request.held_bytes;
      pool.client->queued += request.held_bytes;
      ++waiting_;
      if (pool.queue.empty()) Queues(pool.kind).push_back(&pool);
      pool.queue.push_back({request, absl::Now(), std::move(granted)});
      Wake();  // Its client may hold less than those that wait.
      return;
    }
  }
  lock.Release();
  std::move(granted)(std::move(answer));
}

absl::Status Admission::MakeResident(Buffer& buffer, bool is_replica) {
  if (buffer.device() != nullptr || !buffer.charged()) return absl::OkStatus();
  // Every charge on a buffer comes from one of the pools, which are not const.
  Pool& from = *const_cast<Pool*>(static_cast<const Pool*>(buffer.charge().budget()));
  if (from.kind == Kind::kResident) return absl::OkStatus();
  const absl::MutexLock lock(mutex_);
  const size_t bytes = buffer.charge().bytes();
  const size_t most =
      std::min(max_resident_ + std::min(from.space.lent, max_resident_), limit_ - small_share_);
  if (resident_ + bytes > most) {
    const bool lowered = max_resident_ < limit_ - small_share_;
    return LimitExceeded(
        lowered ? "max-resident-memory" : "max-memory",
        absl::StrCat("resident tensors and programs hold ", FormatBytes(resident_), ", and ",
                     FormatBytes(bytes), " more would pass their part of the memory, ",
                     FormatBytes(max_resident_)));
  }
  Pool& to = (is_replica ? ClientOf(nullptr).small.space : from.space).resident;
  Subtract(from, bytes);
  Add(to, bytes);
  buffer.charge().Rehome(&to);
  Wake();
  return absl::OkStatus();
}

Admission::Pool* Admission::Next(Kind kind) {
  const auto rank = [](const Pool* pool) {
    return std::tuple(pool->client->held(), pool->queue.front().since);
  };
  Pool* next = nullptr;
  for (Pool* pool : Queues(kind)) {
    if (!FitsQuota(pool->space, pool->queue.front().request.bytes)) continue;
    if (next == nullptr || rank(pool) < rank(next)) next = pool;
  }
  return next;
}

void Admission::Answer(Pool& pool, std::list<Waiter>::iterator waiter,
                       absl::StatusOr<Reservation> answer) {
  queued_ -= waiter->request.held_bytes;
  pool.client->queued -= waiter->request.held_bytes;
  --waiting_;
  // Memory is given back under all kinds of locks, so the waiter never goes on from here.
  const uint64_t giver = WorkingFor();
  WorkFor(pool.client->id);
  workers_.Post([granted = std::move(waiter->granted), answer = std::move(answer)]() mutable {
    std::move(granted)(std::move(answer));
  });
  WorkFor(giver);
  pool.queue.erase(waiter);
  if (pool.queue.empty()) std::erase(Queues(pool.kind), &pool);
}

void Admission::GrantFirst(Pool& pool) {
  const size_t bytes = pool.queue.front().request.bytes;
  Add(pool, bytes);
  Answer(pool, pool.queue.begin(), Reservation(&pool, bytes));
}

void Admission::Wake() {
  if (waiting_ == 0) return;
  for (const Kind kind : {Kind::kLarge, Kind::kSmall}) {
    while (Pool* pool = Next(kind)) {
      const size_t bytes = pool->queue.front().request.bytes;
      if (absl::Status status = CouldEverFit(pool->space, bytes); !status.ok()) {
        Answer(*pool, pool->queue.begin(), std::move(status));
      } else if (Fits(*pool, bytes)) {
        GrantFirst(*pool);
      } else {
        break;
      }
    }
  }
}

void Admission::DropStopped() {
  const absl::Time now = absl::Now();
  const absl::MutexLock lock(mutex_);
  for (const Kind kind : {Kind::kLarge, Kind::kSmall}) {
    for (Pool* pool : std::vector(Queues(kind))) {
      for (auto next = pool->queue.begin(); next != pool->queue.end();) {
        const auto waiter = next++;
        const Request& request = waiter->request;
        absl::Status status = CouldEverFit(pool->space, request.bytes);
        if (request.cancellation != nullptr && request.cancellation->stopped()) {
          status = request.cancellation->status();
        } else if (status.ok() && now - waiter->since >= max_wait_) {
          status = Overloaded(pool->space, request.bytes,
                              absl::StrCat("none came free in ", absl::FormatDuration(max_wait_),
                                           " (--max-queue-wait)"));
        }
        if (!status.ok()) Answer(*pool, waiter, std::move(status));
      }
    }
  }
  Wake();
  if (now < next_review_) return;
  next_review_ = now + kReviewInterval;
  Sweep();
  Review(now);
}

size_t Admission::used() const {
  const absl::MutexLock lock(mutex_);
  return Total();
}

size_t Admission::waiting() const {
  const absl::MutexLock lock(mutex_);
  return waiting_;
}

absl::Status Admission::Pool::TryTake(size_t bytes) {
  const absl::MutexLock lock(admission.mutex_);
  TD_RETURN_IF_ERROR(admission.CouldEverFit(space, bytes));
  // A run that has begun is not held to its client's part of the small share.
  if (!admission.Fits(space.resident, bytes) || !FitsQuota(space, bytes)) {
    return admission.Overloaded(space, bytes,
                                absl::StrCat("this run needs ", FormatBytes(bytes), " more"));
  }
  admission.Add(*this, bytes);
  return absl::OkStatus();
}

void Admission::Pool::Give(size_t bytes) {
  const absl::MutexLock lock(admission.mutex_);
  admission.Subtract(*this, bytes);
  admission.Wake();
}

}  // namespace tensord
