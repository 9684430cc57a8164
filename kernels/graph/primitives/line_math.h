// The arithmetic of the primitives in reduction.h, which all back ends share.
#ifndef TENSORD_KERNELS_GRAPH_PRIMITIVES_LINE_MATH_H_
#define TENSORD_KERNELS_GRAPH_PRIMITIVES_LINE_MATH_H_

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "kernels/graph/primitives/reduction.h"
#include "kernels/tensor/element.h"

namespace tensord {

// Calls `visit` with a zero of the C++ type of one of kLineTypes.
template <typename Visitor>
decltype(auto) VisitLineType(DType dtype, Visitor&& visit) {
  if (dtype == DType::kFloat32) return visit(float{});
  if (dtype == DType::kFloat64) return visit(double{});
  return visit(int64_t{});
}

// What a scan of T keeps its running result in.
template <typename T>
using Running = std::conditional_t<kIsFloat<T>, double, int64_t>;

constexpr JoinOp JoinOf(FoldOp op) {
  if (op == FoldOp::kMax) return JoinOp::kMax;
  if (op == FoldOp::kMin) return JoinOp::kMin;
  return op == FoldOp::kProduct ? JoinOp::kProduct : JoinOp::kSum;
}

template <typename T>
TENSORD_HOST_DEVICE bool IsNanElement(T x) {
  if constexpr (kIsFloat<T>) return std::isnan(x);
  return false;
}

template <typename T>
TENSORD_HOST_DEVICE T JoinIdentity(JoinOp op) {
  if (op == JoinOp::kSum) return 0;
  if (op == JoinOp::kProduct) return 1;
  if constexpr (kIsFloat<T>) {
    return op == JoinOp::kMin ? T{INFINITY} : -T{INFINITY};
  } else {
    return op == JoinOp::kMin ? kHighest<T> : kLowest<T>;
  }
}

// Whether x is strictly more extreme than y, where NaN is the most extreme.
template <typename T>
TENSORD_HOST_DEVICE bool Beats(bool largest, T x, T y) {
  return !(largest ? x <= y : x >= y) && !IsNanElement(y);
}

// Whether an element takes the place of the best of those before it.
template <typename T>
TENSORD_HOST_DEVICE bool Replaces(const ArgReduceAxis& op, T later, T earlier) {
  return op.last ? !Beats(op.largest, earlier, later) : Beats(op.largest, later, earlier);
}

// Any op but kLogSumExp, whose code is too long to carry along where it cannot occur.
template <typename T>
TENSORD_HOST_DEVICE T JoinPlain(JoinOp op, T x, T y) {
  using Wrapping = std::conditional_t<kIsFloat<T>, T, uint64_t>;
  if (op == JoinOp::kSum) return static_cast<T>(Wrapping(x) + Wrapping(y));
  if (op == JoinOp::kProduct) return static_cast<T>(Wrapping(x) * Wrapping(y));
  return Beats(op == JoinOp::kMax, y, x) ? y : x;
}

TENSORD_HOST_DEVICE double LogAddExp(double x, double y) {
  const double high = JoinPlain(JoinOp::kMax, x, y);
  return std::isfinite(high) ? high + std::log1p(std::exp(-std::fabs(x - y))) : high;
}

// NormalizeRows adds up d = x * factor - shift, and its square. It starts from a Frame that changes
// nothing, and moves to one in which those sums neither cancel nor leave T's range.
template <typename T>
struct Frame {
  T factor = 1;
  T shift = 0;
};

template <typename T>
struct PowerSums {
  T plain;
  T squares;
};

// Whether the sums in the first frame will not do; if so, sets the second.
template <typename T>
TENSORD_HOST_DEVICE bool Reframe(Norm norm, const PowerSums<T>& sums, T count, Frame<T>& frame) {
  if (norm == Norm::kStandard) {
    const T mean = sums.plain / count;
    // While the mean is within a deviation of 0, the variance loses at most one bit.
    if (2 * mean * mean * count <= sums.squares && std::isfinite(sums.squares)) return false;
    frame.shift = mean;
    return true;
  }
  if (norm != Norm::kUnitLength) return false;
  constexpr T kSmallest = static_cast<T>(sizeof(T) == 4 ? 1e-20 : 1e-200);
  constexpr T kFactor = static_cast<T>(sizeof(T) == 4 ? 0x1p90 : 0x1p600);
  if (sums.squares >= kSmallest && std::isfinite(sums.squares)) return false;
  frame.factor = sums.squares < kSmallest ? kFactor : 1 / kFactor;
  return true;
}

// The result is (d - rest) * inverse, and the mean is shift + rest.
template <typename T>
struct Spread {
  T rest = 0;
  T inverse = 0;
};

template <typename T>
TENSORD_HOST_DEVICE Spread<T> SpreadOf(const NormalizeRows& op, const PowerSums<T>& sums, T count) {
  if (op.norm == Norm::kUnitLength) return {0, sums.squares == 0 ? 1 : 1 / std::sqrt(sums.squares)};
  const T rest = op.norm == Norm::kStandard ? sums.plain / count : 0;
  const T variance = sums.squares / count - rest * rest;
  return {rest, 1 / std::sqrt((variance < 0 ? 0 : variance) + static_cast<T>(op.epsilon))};
}

// Maps the bits of an element to an unsigned key, so that SortRows wants the smallest key first.
// Both zeros share a key, and so do all NaNs.
template <typename Bits>
struct KeyCode {
  static constexpr Bits kSign = Bits{1} << (8 * sizeof(Bits) - 1);
  static constexpr Bits kInfinity =
      static_cast<Bits>(sizeof(Bits) == 4 ? 0x7f800000 : 0x7ff0000000000000);

  static KeyCode For(DType dtype, const SortRows& op) {
    const Bits to_unsigned = kUnsignedTypes.contains(dtype) ? 0 : kSign;
    return {kFloatTypes.contains(dtype), op.descending ? ~to_unsigned : to_unsigned};
  }

  TENSORD_HOST_DEVICE Bits Encode(Bits bits) const {
    if (!real) return bits ^ flip;
    const Bits magnitude = bits & ~kSign;
    const Bits number = (bits & kSign) != 0 ? Bits{0} - magnitude : magnitude;
    return (magnitude > kInfinity ? ~kSign : number) ^ flip;
  }
  // Gives +0 for either zero, and one NaN for all.
  TENSORD_HOST_DEVICE Bits Decode(Bits key) const {
    const Bits number = key ^ flip;
    return real && (number & kSign) != 0 ? (Bits{0} - number) | kSign : number;
  }
  // Whether elements of other bits have this key too.
  TENSORD_HOST_DEVICE bool IsShared(Bits key) const {
    return real && ((key ^ flip) == 0 || (key ^ flip) == ~kSign);
  }

  bool real;
  Bits flip;  // From a two's complement number to the key.
};

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_PRIMITIVES_LINE_MATH_H_
