#ifndef TENSORD_FORMATS_ALLOWANCE_H_
#define TENSORD_FORMATS_ALLOWANCE_H_

#include "kernels/tensor/reservation.h"
#include "kernels/tensor/shape.h"

namespace tensord {

// All the memory of a task that learns step by step how much it needs.
class Allowance {
 public:
  Allowance() = default;
  explicit Allowance(Reservation first) : held_(std::move(first)) {}

  // Never waits.
  absl::Status Add(size_t bytes) {
    asked_ = SaturatingAdd(held_.bytes(), bytes);
    return held_.Ensure(asked_);
  }
  Reservation Take(size_t bytes) { return held_.Split(bytes); }

  size_t bytes() const { return held_.bytes(); }
  // The total that the last Add reached, or failed to. A budget sees only the steps, and so cannot
  // tell a task that is too large from one that came at a busy time.
  size_t asked() const { return asked_; }

 private:
  Reservation held_;
  size_t asked_ = 0;
};

}  // namespace tensord

#endif  // TENSORD_FORMATS_ALLOWANCE_H_
