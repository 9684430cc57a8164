// What each MapOp does to one element. Compiles for the host, for CUDA and under NVRTC: it uses
// only element.h, a few type traits and the overloads of C's maths functions. Where `op` is a
// constant, the switches fold away. Back ends may differ from this by a few ULP in the
// transcendental functions and in kPow of floats, and in the payload of a NaN; all else is exact.
#ifndef TENSORD_KERNELS_GRAPH_PRIMITIVES_MAP_MATH_H_
#define TENSORD_KERNELS_GRAPH_PRIMITIVES_MAP_MATH_H_

#include <math.h>  // Unlike <cmath>, puts the float overloads in the global namespace, as CUDA does.

#include <cstdint>
#include <type_traits>

#include "kernels/graph/primitives/map_op.h"
#include "kernels/tensor/element.h"

namespace tensord {
namespace map_internal {

template <typename T>
TENSORD_HOST_DEVICE T Sigmoid(T x) {
  const T small = exp(-fabs(x));
  return (x < 0 ? small : T{1}) / (1 + small);
}

template <typename T>
TENSORD_HOST_DEVICE T FloorMod(T x, T y) {
  const T rest = fmod(x, y);
  if (rest == 0) return copysign(T{0}, y);
  return (rest < 0) != (y < 0) ? rest + y : rest;
}

// A negative power is the truncated reciprocal, and 0 for a base of 0.
template <typename T>
TENSORD_HOST_DEVICE uint64_t IntegerPower(T base, T exponent) {
  if constexpr (std::is_signed_v<T>) {
    if (exponent < 0) {
      if (base != 1 && base != -1) return 0;
      exponent = exponent & 1;
    }
  }
  uint64_t power = 1;  // NOLINTBEGIN(bugprone-signed-char-misuse): the low bits are right.
  auto square = static_cast<uint64_t>(base);
  for (auto rest = static_cast<uint64_t>(exponent); rest != 0; rest >>= 1, square *= square) {
    if ((rest & 1) != 0) power *= square;
  }
  return power;  // NOLINTEND(bugprone-signed-char-misuse)
}

}  // namespace map_internal

// For float and double. One operand ignores y.
template <typename T>
TENSORD_HOST_DEVICE T MapReal(MapOp op, T x, T y) {
  switch (op) {
    case MapOp::kNeg: return -x;
    case MapOp::kAbs: return fabs(x);
    case MapOp::kSign: return x > 0 ? T{1} : x < 0 ? T{-1} : x == 0 ? T{0} : x;
    case MapOp::kRelu: return x < 0 ? T{0} : x;
    case MapOp::kFloor: return floor(x);
    case MapOp::kCeil: return ceil(x);
    case MapOp::kRound: return rint(x);
    case MapOp::kSqrt: return sqrt(x);
    case MapOp::kReciprocal: return 1 / x;
    case MapOp::kExp: return exp(x);
    case MapOp::kExpm1: return expm1(x);
    case MapOp::kLog: return log(x);
    case MapOp::kLog1p: return log1p(x);
    case MapOp::kSin: return sin(x);
    case MapOp::kCos: return cos(x);
    case MapOp::kTan: return tan(x);
    case MapOp::kAsin: return asin(x);
    case MapOp::kAcos: return acos(x);
    case MapOp::kAtan: return atan(x);
    case MapOp::kSinh: return sinh(x);
    case MapOp::kCosh: return cosh(x);
    case MapOp::kTanh: return tanh(x);
    case MapOp::kAsinh: return asinh(x);
    case MapOp::kAcosh: return acosh(x);
    case MapOp::kAtanh: return atanh(x);
    case MapOp::kErf: return erf(x);
    case MapOp::kSigmoid: return map_internal::Sigmoid(x);
    case MapOp::kSoftplus: return (x < 0 ? T{0} : x) + log1p(exp(-fabs(x)));
    // Neither form of GELU subtracts, so both keep their precision far below zero.
    case MapOp::kGelu: return x * (T{0.5} * erfc(x * static_cast<T>(-0.70710678118654752440)));
    case MapOp::kGeluTanh:
      return x * map_internal::Sigmoid(x * (static_cast<T>(1.5957691216057307118) +
                                            static_cast<T>(0.071354816272600248776) * (x * x)));
    case MapOp::kAdd: return x + y;
    case MapOp::kSub: return x - y;
    case MapOp::kMul: return x * y;
    case MapOp::kDiv: return x / y;
    case MapOp::kMod: return map_internal::FloorMod(x, y);
    case MapOp::kFmod: return fmod(x, y);
    case MapOp::kPow: return pow(x, y);
    // Of two zeros, the second.
    case MapOp::kMax: return x > y || isnan(x) ? x : y;
    case MapOp::kMin: return x < y || isnan(x) ? x : y;
    default: return x;
  }
}

// For the integer types. Computing in a wider type that holds the operands, and keeping the low
// bits of the result, gives the same.
template <typename T>
TENSORD_HOST_DEVICE T MapInteger(MapOp op, T x, T y) {
  using Bits = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
  const auto a = static_cast<Bits>(x);  // NOLINT(bugprone-signed-char-misuse)
  const auto b = static_cast<Bits>(y);  // NOLINT(bugprone-signed-char-misuse)
  const bool x_negative = std::is_signed_v<T> && (a >> (8 * sizeof(Bits) - 1)) != 0;
  const bool y_negative = std::is_signed_v<T> && (b >> (8 * sizeof(Bits) - 1)) != 0;
  // The lowest number over -1 would trap.
  const bool by_minus_one = y_negative && b + 1 == 0;
  switch (op) {
    case MapOp::kNeg: return static_cast<T>(0 - a);
    case MapOp::kAbs: return static_cast<T>(x_negative ? 0 - a : a);
    case MapOp::kSign: return static_cast<T>(x_negative ? -1 : static_cast<int>(x != 0));
    case MapOp::kRelu: return x_negative ? T{0} : x;
    case MapOp::kAdd: return static_cast<T>(a + b);
    case MapOp::kSub: return static_cast<T>(a - b);
    case MapOp::kMul: return static_cast<T>(a * b);
    case MapOp::kDiv:
      return y == 0 ? T{0} : by_minus_one ? static_cast<T>(0 - a) : static_cast<T>(x / y);
    case MapOp::kMod:
    case MapOp::kFmod: {
      if (y == 0 || by_minus_one) return 0;
      const auto rest = static_cast<T>(x % y);
      const bool wrong_sign = op == MapOp::kMod && rest != 0 && x_negative != y_negative;
      return wrong_sign ? static_cast<T>(rest + y) : rest;
    }
    case MapOp::kPow: return static_cast<T>(map_internal::IntegerPower(x, y));
    case MapOp::kMax: return x > y ? x : y;
    case MapOp::kMin: return x < y ? x : y;
    case MapOp::kNot: return static_cast<T>(~a);
    case MapOp::kAnd: return static_cast<T>(a & b);
    case MapOp::kOr: return static_cast<T>(a | b);
    case MapOp::kXor: return static_cast<T>(a ^ b);
    // A negative count shifts every bit out, as one past the width does.
    case MapOp::kShiftLeft: return b < 8 * sizeof(T) ? static_cast<T>(a << b) : T{0};
    case MapOp::kShiftRight:
      return b < 8 * sizeof(T) ? static_cast<T>(x >> b) : static_cast<T>(x_negative ? -1 : 0);
    default: return x;
  }
}

// An op that neither GivesBool nor is kWhere, for the type of any dtype.
template <typename T>
TENSORD_HOST_DEVICE T MapElement(MapOp op, T x, T y) {
  if constexpr (kIsHalf<T>) {
    return ConvertElement<T>(MapReal(op, ConvertElement<float>(x), ConvertElement<float>(y)));
  } else if constexpr (kIsFloat<T>) {
    return MapReal(op, x, y);
  } else if constexpr (std::is_same_v<T, bool>) {
    return op == MapOp::kNot ? !x : op == MapOp::kAnd ? x && y : op == MapOp::kOr ? x || y : x != y;
  } else {
    return MapInteger(op, x, y);
  }
}

// An op that GivesBool, for the type of any dtype.
template <typename T>
TENSORD_HOST_DEVICE bool MapTest(MapOp op, T x, T y) {
  if constexpr (kIsHalf<T>) {
    return MapTest(op, ConvertElement<float>(x), ConvertElement<float>(y));
  } else {
    if constexpr (kIsFloat<T>) {
      if (op == MapOp::kIsNan) return isnan(x);
      if (op == MapOp::kIsInf) return isinf(x);
    }
    return op == MapOp::kEqual ? x == y : op == MapOp::kLess ? x < y : x <= y;
  }
}

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_PRIMITIVES_MAP_MATH_H_
