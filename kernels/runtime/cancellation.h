#ifndef TENSORD_KERNELS_RUNTIME_CANCELLATION_H_
#define TENSORD_KERNELS_RUNTIME_CANCELLATION_H_

#include <atomic>
#include <cstdint>
#include <ctime>

#include "absl/status/status.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"

namespace tensord {

// Tells work that nobody waits for it any more. Thread-safe.
class Cancellation {
 public:
  explicit Cancellation(absl::Time deadline = absl::InfiniteFuture())
      : deadline_(deadline), deadline_second_(absl::ToUnixSeconds(deadline)) {}

  void Cancel() { cancelled_.store(true, std::memory_order_relaxed); }

  // Cheap enough to ask between the pieces of a kernel.
  bool stopped() const { return cancelled_.load(std::memory_order_relaxed) || late(); }

  // OK, DEADLINE_EXCEEDED or CANCELLED.
  absl::Status status() const {
    if (late()) return absl::DeadlineExceededError("the deadline passed; nothing was stored");
    if (stopped()) return absl::CancelledError("the call was cancelled; nothing was stored");
    return absl::OkStatus();
  }

 private:
  // The clock of whole seconds is several times cheaper to read, and at most a tick behind.
  bool late() const {
    return deadline_second_ != INT64_MAX && std::time(nullptr) + 1 >= deadline_second_ &&
           absl::Now() >= deadline_;
  }

  const absl::Time deadline_;
  const int64_t deadline_second_;
  std::atomic<bool> cancelled_ = false;
};

}  // namespace tensord

#endif  // TENSORD_KERNELS_RUNTIME_CANCELLATION_H_
