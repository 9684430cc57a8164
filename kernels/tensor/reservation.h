#ifndef TENSORD_KERNELS_TENSOR_RESERVATION_H_
#define TENSORD_KERNELS_TENSOR_RESERVATION_H_

#include <algorithm>
#include <cstddef>
#include <utility>

#include "absl/status/status.h"

namespace tensord {

// A limit on host memory. Thread-safe; outlives its reservations.
class Budget {
 public:
  virtual ~Budget() = default;

  // Takes `bytes` now or says why not. Never waits.
  virtual absl::Status TryTake(size_t bytes) = 0;
  virtual void Give(size_t bytes) = 0;
};

// Holds bytes of a budget until destroyed. Movable; may be dropped on any thread. One with no
// budget counts nothing and never fails.
class Reservation {
 public:
  Reservation() = default;
  // Adopts bytes that were already taken from `budget`.
  Reservation(Budget* budget, size_t bytes) : budget_(budget), bytes_(bytes) {}
  Reservation(Reservation&& other) noexcept
      : budget_(other.budget_), bytes_(std::exchange(other.bytes_, 0)) {}
  Reservation& operator=(Reservation&& other) noexcept {
    const size_t taken = std::exchange(other.bytes_, 0);
    if (bytes_ != 0) budget_->Give(bytes_);
    budget_ = other.budget_;
    bytes_ = taken;
    return *this;
  }
  ~Reservation() {
    if (bytes_ != 0) budget_->Give(bytes_);
  }

  size_t bytes() const { return bytes_; }
  const Budget* budget() const { return budget_; }

  // For a budget that has moved these bytes to another: they go back there.
  void Rehome(Budget* budget) { budget_ = budget; }

  // Grows to at least `bytes`, without waiting.
  absl::Status Ensure(size_t bytes) {
    if (budget_ == nullptr || bytes <= bytes_) return absl::OkStatus();
    absl::Status status = budget_->TryTake(bytes - bytes_);
    if (status.ok()) bytes_ = bytes;
    return status;
  }

  // Moves up to `bytes` into a reservation of their own.
  Reservation Split(size_t bytes) {
    bytes = std::min(bytes, bytes_);
    bytes_ -= bytes;
    return {budget_, bytes};
  }

 private:
  Budget* budget_ = nullptr;
  size_t bytes_ = 0;
};

}  // namespace tensord

#endif  // TENSORD_KERNELS_TENSOR_RESERVATION_H_
