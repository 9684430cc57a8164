#ifndef TENSORD_SERVER_SCHEDULE_ADMISSION_H_
#define TENSORD_SERVER_SCHEDULE_ADMISSION_H_

#include <deque>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "kernels/runtime/cancellation.h"
#include "kernels/runtime/workers.h"
#include "kernels/tensor/buffer.h"

namespace tensord {

// Counts host memory, and makes runs wait for it in order.
//
// A sixteenth of the limit is kept for small requests, so that neither large ones nor resident
// tensors starve them; and while a large request waits, small ones stay within that share, so that
// they do not starve it. Thread-safe; outlives all its reservations.
class Admission {
 public:
  struct Request {
    size_t bytes = 0;
    size_t held_bytes = 0;  // The message that it keeps in memory while it waits.
    const Cancellation* cancellation = nullptr;
  };
  using Granted = absl::AnyInvocable<void(absl::StatusOr<Reservation>) &&>;

  Admission(size_t limit, absl::Duration max_wait, Workers& workers);

  // The bytes if there is no need to wait for them. UNAVAILABLE means only that there is.
  absl::StatusOr<Reservation> TryAdmit(size_t bytes);

  // RESOURCE_EXHAUSTED if it could not fit even alone, and UNAVAILABLE if the queue is full or the
  // wait too long. Calls `granted` within this call if there is no wait, and otherwise in the pool.
  void Admit(const Request& request, Granted granted);

  // Counts a host buffer as resident from now on. It is either resident already or not yet shared.
  absl::Status MakeResident(Buffer& buffer);

  // Ends the waits that are cancelled or have lasted too long.
  void DropStopped();

  size_t limit() const { return limit_; }
  size_t used() const;
  size_t waiting() const;

 private:
  struct Waiter {
    Request request;
    absl::Time give_up;
    Granted granted;
  };

  // One class of use.
  class Pool final : public Budget {
   public:
    explicit Pool(Admission& admission) : admission_(admission) {}
    absl::Status TryTake(size_t bytes) override;
    void Give(size_t bytes) override;

    // Both are guarded by the admission's mutex.
    size_t used = 0;
    std::deque<Waiter> queue;

   private:
    Admission& admission_;
  };

  bool IsSmall(size_t bytes) const;
  absl::StatusOr<Reservation> TakeNow(size_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  size_t Total() const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  bool Fits(size_t bytes) const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  absl::Status CouldEverFit(size_t bytes) const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  absl::Status Overloaded(std::string_view why) const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  void Answer(Waiter& waiter, absl::StatusOr<Reservation> answer)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Wake() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const size_t limit_;
  const size_t small_share_;
  const absl::Duration max_wait_;
  Workers& workers_;
  mutable absl::Mutex mutex_;
  Pool small_{*this};
  Pool large_{*this};
  Pool resident_{*this};
  size_t held_by_waiters_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace tensord

#endif  // TENSORD_SERVER_SCHEDULE_ADMISSION_H_
