// The C++ type of each dtype, and what a conversion between two of them means. Compiles for the
// host and for CUDA, so that every device rounds alike.
#ifndef TENSORD_KERNELS_TENSOR_ELEMENT_H_
#define TENSORD_KERNELS_TENSOR_ELEMENT_H_

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "kernels/tensor/dtype.h"

#ifdef __CUDACC__
#define TENSORD_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define TENSORD_HOST_DEVICE inline
#endif

namespace tensord {

struct Float16 {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

template <typename T>
inline constexpr bool kIsHalf = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;
template <typename T>
inline constexpr bool kIsFloat = kIsHalf<T> || std::is_floating_point_v<T>;

// Calls `visit` with a zero of the dtype's C++ type.
template <typename Visitor>
decltype(auto) VisitDType(DType dtype, Visitor&& visit) {
  switch (dtype) {
    case DType::kFloat32: return visit(float{});
    case DType::kFloat64: return visit(double{});
    case DType::kFloat16: return visit(Float16{});
    case DType::kBFloat16: return visit(BFloat16{});
    case DType::kInt8: return visit(int8_t{});
    case DType::kInt16: return visit(int16_t{});
    case DType::kInt32: return visit(int32_t{});
    case DType::kInt64: return visit(int64_t{});
    case DType::kUInt8: return visit(uint8_t{});
    case DType::kUInt16: return visit(uint16_t{});
    case DType::kUInt32: return visit(uint32_t{});
    case DType::kUInt64: return visit(uint64_t{});
    case DType::kBool: break;
  }
  return visit(bool{});
}

template <typename To, typename From>
TENSORD_HOST_DEVICE To BitCast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(to));
  return to;
}

template <typename T>
inline constexpr T kHighest =
    static_cast<T>(~uint64_t{0} >> (64 - 8 * sizeof(T) + std::is_signed_v<T>));
template <typename T>
inline constexpr T kLowest = std::is_signed_v<T> ? static_cast<T>(~kHighest<T>) : T{0};

namespace element_internal {

TENSORD_HOST_DEVICE float Widen(BFloat16 x) { return BitCast<float>(uint32_t{x.bits} << 16); }

TENSORD_HOST_DEVICE float Widen(Float16 x) {
#ifdef __CUDA_ARCH__
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
#else
  const uint32_t sign = (x.bits & 0x8000U) << 16;
  const uint32_t magnitude = x.bits & 0x7fffU;
  if (magnitude >= 0x7c00U) return BitCast<float>(sign | 0x7f800000U | (magnitude << 13));
  if (magnitude >= 0x400U) return BitCast<float>(sign | ((magnitude << 13) + (112U << 23)));
  return BitCast<float>(sign | BitCast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F));
#endif
}

template <typename Half>
TENSORD_HOST_DEVICE Half Narrow(float x) {
  const auto bits = BitCast<uint32_t>(x);
  if constexpr (std::is_same_v<Half, BFloat16>) {
    if ((bits & 0x7fffffffU) > 0x7f800000U) return {static_cast<uint16_t>((bits >> 16) | 0x40U)};
    return {static_cast<uint16_t>((bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16)};
  } else {
#ifdef __CUDA_ARCH__
    Float16 narrow;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(x));
    return narrow;
#else
    const uint32_t magnitude = bits & 0x7fffffffU;
    uint32_t narrow = 0;
    if (magnitude > 0x7f800000U) {
      narrow = 0x7e00U;
    } else if (magnitude >= 0x477ff000U) {  // 65520, halfway from the largest float16 to 2^16.
      narrow = 0x7c00U;
    } else if (magnitude >= 0x38800000U) {
      narrow = (magnitude - (112U << 23) + 0xfffU + ((magnitude >> 13) & 1U)) >> 13;
    } else {
      // Beside 0.5, float32 has the spacing of float16's subnormals, so the addition rounds.
      narrow = BitCast<uint32_t>(BitCast<float>(magnitude) + 0.5F) - 0x3f000000U;
    }
    return {static_cast<uint16_t>(((bits >> 16) & 0x8000U) | narrow)};
#endif
  }
}

// Rounds toward zero and sets the last bit if anything was lost, so that a second rounding to a
// half float gives what a single one would.
template <typename From>
TENSORD_HOST_DEVICE float RoundToOdd(From x) {
  if constexpr (std::is_same_v<From, double>) {
    const auto nearest = static_cast<float>(x);
    const auto back = static_cast<double>(nearest);
    if (!(back < x || back > x)) return nearest;
    const bool grew = x > 0 ? back > x : back < x;
    return BitCast<float>((BitCast<uint32_t>(nearest) - (grew ? 1U : 0U)) | 1U);
  } else if constexpr (sizeof(From) == 8) {
    // Past 2^53, fold the bits that a double drops into one that it keeps.
    constexpr From kExact = From{1} << 53;
    bool large = x >= kExact;
    if constexpr (std::is_signed_v<From>) large = large || x <= -kExact;
    if (large && (x & 0x7ff) != 0) x = (x & ~From{0x7ff}) | 0x800;
    return RoundToOdd(static_cast<double>(x));
  } else if constexpr (std::is_integral_v<From> && sizeof(From) == 4) {
    return RoundToOdd(static_cast<double>(x));
  } else {
    return static_cast<float>(x);
  }
}

}  // namespace element_internal

// To a float: rounds once, to nearest even. Float to integer: truncates and saturates, and NaN
// gives 0. Integer to integer: keeps the low bits. To bool: true unless zero.
template <typename To, typename From>
TENSORD_HOST_DEVICE To ConvertElement(From x) {
  if constexpr (std::is_same_v<To, From>) {
    return x;
  } else if constexpr (kIsHalf<From>) {
    return ConvertElement<To>(element_internal::Widen(x));
  } else if constexpr (std::is_same_v<To, bool>) {
    return x != 0;
  } else if constexpr (kIsHalf<To>) {
    return element_internal::Narrow<To>(element_internal::RoundToOdd(x));
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    if (x >= static_cast<From>(kHighest<To>)) return kHighest<To>;
    if (x > static_cast<From>(kLowest<To>)) return static_cast<To>(x);
    return x < 0 ? kLowest<To> : To{0};
  } else {
    return static_cast<To>(x);  // NOLINT(bugprone-signed-char-misuse): int8 is a number here.
  }
}

}  // namespace tensord

#endif  // TENSORD_KERNELS_TENSOR_ELEMENT_H_
