// NVRTC has no standard library. This stands in for the little of it that generated kernels use.
#ifndef TENSORD_KERNELS_CUDA_CODEGEN_STANDARD_LIBRARY_H_
#define TENSORD_KERNELS_CUDA_CODEGEN_STANDARD_LIBRARY_H_

using int8_t = signed char;
using int16_t = short;
using int32_t = int;
using int64_t = long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using uint64_t = unsigned long;

namespace std {

template <typename A, typename B>
inline constexpr bool is_same_v = false;
template <typename T>
inline constexpr bool is_same_v<T, T> = true;

template <typename T, typename... Set>
inline constexpr bool kIsOneOf = (is_same_v<T, Set> || ...);

template <typename T>
inline constexpr bool is_floating_point_v = kIsOneOf<T, float, double>;
template <typename T>
inline constexpr bool is_unsigned_v = kIsOneOf<T, bool, uint8_t, uint16_t, uint32_t, uint64_t>;
template <typename T>
inline constexpr bool is_signed_v = kIsOneOf<T, float, double, int8_t, int16_t, int32_t, int64_t>;
template <typename T>
inline constexpr bool is_integral_v =
    is_unsigned_v<T> || (is_signed_v<T> && !is_floating_point_v<T>);

template <bool kFirst, typename A, typename B>
struct conditional {
  using type = A;
};
template <typename A, typename B>
struct conditional<false, A, B> {
  using type = B;
};
template <bool kFirst, typename A, typename B>
using conditional_t = typename conditional<kFirst, A, B>::type;

}  // namespace std

#endif  // TENSORD_KERNELS_CUDA_CODEGEN_STANDARD_LIBRARY_H_
