// What the Affine primitive does to one element. Compiles for the host and for CUDA. Multiplies and
// adds round separately, so sources that use it are built without contraction into FMA.
#ifndef TENSORD_KERNELS_GRAPH_PRIMITIVES_AFFINE_H_
#define TENSORD_KERNELS_GRAPH_PRIMITIVES_AFFINE_H_

#include <cmath>
#include <string_view>

#include "kernels/tensor/element.h"

namespace tensord {

enum class Activation : uint8_t { kNone, kRelu, kRelu6, kLeakyRelu };

// y = activation(x * scale + bias), or activation((x + bias) * scale).
// Inputs: x, dense, not bool. Outputs: y, of x's dtype and size; it may be the same memory as x.
struct Affine {
  static constexpr std::string_view kName = "affine";

  double scale = 1;
  double bias = 0;
  double alpha = 0;  // kLeakyRelu's slope.
  bool bias_first = false;
  Activation activation = Activation::kNone;
  // Compute in float64 rather than float32. Always set for float64 and for integers.
  bool wide = false;
};

// `Real` is double if op.wide, else float. NaN passes through every activation.
template <typename Real>
TENSORD_HOST_DEVICE Real AffineReal(const Affine& op, Real x) {
  const auto scale = static_cast<Real>(op.scale);
  const auto bias = static_cast<Real>(op.bias);
  const Real y = op.bias_first ? (x + bias) * scale : x * scale + bias;
  if (op.activation == Activation::kNone) return y;
  if (y < 0) return op.activation == Activation::kLeakyRelu ? y * static_cast<Real>(op.alpha) : 0;
  return op.activation == Activation::kRelu6 && y > 6 ? 6 : y;
}

namespace affine_internal {

// The unevaluated sum of two doubles: about 106 bits, enough for any 64-bit result.
struct Wide {
  double high;
  double low;
};

TENSORD_HOST_DEVICE Wide Sum(double a, double b) {
  const double sum = a + b;
  const double from_b = sum - a;
  return {sum, (a - (sum - from_b)) + (b - from_b)};
}

TENSORD_HOST_DEVICE Wide Add(Wide a, double b) {
  const Wide sum = Sum(a.high, b);
  return Sum(sum.high, sum.low + a.low);
}

TENSORD_HOST_DEVICE Wide Multiply(Wide a, double b) {
  const double product = a.high * b;
  return Sum(product, fma(a.high, b, -product) + a.low * b);
}

template <typename T>
TENSORD_HOST_DEVICE T Truncate(Wide y) {
  const double whole = trunc(y.high);
  const double rest = whole != y.high ? 0 : (y.high > 0 ? floor(y.low) : ceil(y.low));
  // Two 32-bit halves, so that the sum is exact at the very ends of the range.
  const double upper = floor(whole * 0x1p-32);
  const int64_t lower = static_cast<int64_t>(whole - upper * 0x1p32) + static_cast<int64_t>(rest);
  const int64_t top = static_cast<int64_t>(upper) + (lower >> 32);
  if (top > static_cast<int64_t>(kHighest<T> >> 32)) return kHighest<T>;
  if (top < static_cast<int64_t>(kLowest<T> >> 32)) return kLowest<T>;
  return static_cast<T>((static_cast<uint64_t>(top) << 32) | static_cast<uint32_t>(lower));
}

}  // namespace affine_internal

// For int64 and uint64. Gives float64's result wherever x and its product fit in 53 bits, and
// carries twice the precision elsewhere, so that a large integer keeps its low digits.
template <typename T>
TENSORD_HOST_DEVICE T AffineInt64(const Affine& op, T x) {
  using affine_internal::Add;
  using affine_internal::Multiply;
  const auto real = static_cast<double>(x);
  const double rounded = AffineReal(op, real);
  const double largest = fmax(fmax(fabs(real), fabs(real * op.scale)), fabs(rounded));
  if (largest < 0x1p53 || !(fabs(rounded) < 0x1p80) || !(largest < 0x1p900)) {
    return ConvertElement<T>(rounded);
  }
  affine_internal::Wide y = affine_internal::Sum(static_cast<double>(x & ~T{0xffffffff}),
                                                 static_cast<double>(x & T{0xffffffff}));
  y = op.bias_first ? Multiply(Add(y, op.bias), op.scale) : Add(Multiply(y, op.scale), op.bias);
  if (op.activation != Activation::kNone && y.high < 0) {
    if (op.activation != Activation::kLeakyRelu) return 0;
    y = Multiply(y, op.alpha);
  } else if (op.activation == Activation::kRelu6 && y.high > 6) {
    return 6;
  }
  return fabs(y.high) < 0x1p80 ? affine_internal::Truncate<T>(y) : ConvertElement<T>(y.high);
}

template <typename T>
TENSORD_HOST_DEVICE T AffineElement(const Affine& op, T x) {
  if constexpr (std::is_integral_v<T> && sizeof(T) == 8) {
    return AffineInt64(op, x);
  } else {
    if constexpr (kIsFloat<T> && sizeof(T) < 8) {
      if (!op.wide) return ConvertElement<T>(AffineReal(op, ConvertElement<float>(x)));
    }
    return ConvertElement<T>(AffineReal(op, ConvertElement<double>(x)));
  }
}

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_PRIMITIVES_AFFINE_H_
