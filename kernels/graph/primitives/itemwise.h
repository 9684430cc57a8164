// What the primitives of pooling, resampling and signals share. The work of each is a number of
// independent items, and it says what one item is, for the host and for CUDA alike:
//
//   static constexpr DTypeSet kTypes;  // What T, the dtype of its first output, may be.
//   int64_t items() const;
//   int64_t cost() const;              // Of an item, as the bytes that could be moved in that
//   time. template <typename T> void Compute(const itemwise::Operands& at, int64_t item) const;
#ifndef TENSORD_KERNELS_GRAPH_PRIMITIVES_ITEMWISE_H_
#define TENSORD_KERNELS_GRAPH_PRIMITIVES_ITEMWISE_H_

#include <cmath>
#include <cstdint>
#include <string_view>

#include "kernels/tensor/element.h"

namespace tensord::itemwise {

inline constexpr DTypeSet kReals = {DType::kFloat32, DType::kFloat64};

// Where a step's operands begin; null past its last.
struct Operands {
  const void* inputs[5] = {};
  void* outputs[3] = {};

  template <typename T>
  TENSORD_HOST_DEVICE const T* In(int i) const {
    return static_cast<const T*>(inputs[i]);
  }
  template <typename T>
  TENSORD_HOST_DEVICE T* Out(int i) const {
    return static_cast<T*>(outputs[i]);
  }
};

// Calls `visit` with a zero of the type that P computes `dtype` in. For the host.
template <typename P, typename Visitor>
auto VisitType(DType dtype, Visitor visit) {
  if constexpr (P::kTypes.contains(DType::kFloat32)) {
    if (dtype == DType::kFloat32) return visit(float{});
  }
  if constexpr (P::kTypes.contains(DType::kInt64)) {
    if (dtype == DType::kInt64) return visit(int64_t{});
  }
  return visit(double{});
}

// Takes the last digit, in base `size`, off a flat position.
TENSORD_HOST_DEVICE int64_t Peel(int64_t& position, int64_t size) {
  const int64_t rest = position / size;
  const int64_t digit = position - rest * size;
  position = rest;
  return digit;
}

template <typename T>
TENSORD_HOST_DEVICE T Lesser(T a, T b) {
  return b < a ? b : a;
}

// NaN gives `low`.
template <typename T>
TENSORD_HOST_DEVICE T Bound(T x, T low, T high) {
  return x > low ? Lesser(x, high) : low;
}

// Whether `x` replaces `best` in a search for the first maximum, in which NaN is the largest.
template <typename T>
TENSORD_HOST_DEVICE bool Beats(T x, T best) {
  return !(x <= best) && !std::isnan(best);
}

// How many of 0, step, 2 * step... lie below `limit`.
TENSORD_HOST_DEVICE int64_t StepsBelow(int64_t limit, int64_t step) {
  if (limit <= 0) return 0;
  return step == 1 ? limit : (limit - 1) / step + 1;
}

// Positions from `begin` to before `end`.
struct Interval {
  int64_t begin;
  int64_t end;

  TENSORD_HOST_DEVICE int64_t size() const { return end > begin ? end - begin : 0; }
};

}  // namespace tensord::itemwise

#endif  // TENSORD_KERNELS_GRAPH_PRIMITIVES_ITEMWISE_H_
