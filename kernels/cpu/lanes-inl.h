// ConvertElement for vectors. Included once for each vector target, hence the guard that toggles.
#if defined(TENSORD_KERNELS_CPU_LANES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORD_KERNELS_CPU_LANES_INL_H_
#undef TENSORD_KERNELS_CPU_LANES_INL_H_
#else
#define TENSORD_KERNELS_CPU_LANES_INL_H_
#endif

#include <type_traits>

#include "hwy/highway.h"
#include "kernels/tensor/element.h"

HWY_BEFORE_NAMESPACE();
namespace tensord::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// What a lane holds for an element of type T: its bits, if Highway has no arithmetic for it.
template <typename T>
using Lane = std::conditional_t<kIsHalf<T>, uint16_t,
                                std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>>;

template <class D>
HWY_INLINE int64_t LaneCount(D d) {
  return static_cast<int64_t>(hn::Lanes(d));
}

// Integer to integer, keeping the low bits.
template <class D, class V>
HWY_INLINE hn::Vec<D> Resize(D d, V v) {
  using From = hn::TFromV<V>;
  using To = hn::TFromD<D>;
  const hn::RebindToUnsigned<D> to_unsigned;
  if constexpr (sizeof(To) == sizeof(From)) {
    return hn::BitCast(d, v);
  } else if constexpr (sizeof(To) < sizeof(From)) {
    const hn::RebindToUnsigned<hn::DFromV<V>> from_unsigned;
    return hn::BitCast(d, hn::TruncateTo(to_unsigned, hn::BitCast(from_unsigned, v)));
  } else if constexpr (std::is_signed_v<From>) {
    return hn::BitCast(d, hn::PromoteTo(hn::RebindToSigned<D>(), v));
  } else {
    return hn::BitCast(d, hn::PromoteTo(to_unsigned, v));
  }
}

// Float32 or float64 to an integer type.
template <class D, class V>
HWY_INLINE hn::Vec<D> Saturate(D d, V v) {
  using From = hn::TFromV<V>;
  using To = hn::TFromD<D>;
  const hn::DFromV<V> real;
  const V number = hn::IfThenZeroElse(hn::IsNaN(v), v);
  if constexpr (sizeof(To) == sizeof(From)) {
    return hn::ConvertTo(d, number);
  } else {
    const V clamped = hn::Clamp(number, hn::Set(real, static_cast<From>(kLowest<To>)),
                                hn::Set(real, static_cast<From>(kHighest<To>)));
    const hn::Rebind<int32_t, D> int32;
    if constexpr (sizeof(To) == 4) {
      return hn::DemoteInRangeTo(d, clamped);
    } else if constexpr (sizeof(From) == 8) {
      return Resize(d, hn::DemoteInRangeTo(int32, clamped));
    } else {
      return Resize(d, hn::ConvertInRangeTo(int32, clamped));
    }
  }
}

// Lanes of From to lanes of To. Halves pair only with float32, and so does bool as a target;
// integers that float32 cannot hold pair only with float64, save int32.
template <typename To, typename From, class D, class V>
HWY_INLINE hn::Vec<D> ConvertLanes(D d, V v) {
  const hn::Rebind<int32_t, D> int32;
  if constexpr (std::is_same_v<To, From>) {
    return v;
  } else if constexpr (std::is_same_v<From, Float16>) {
    const auto wide = hn::PromoteTo(d, hn::BitCast(hn::Rebind<hwy::float16_t, D>(), v));
    if constexpr (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2) return wide;
    // Without the instruction, Highway reads infinities and NaNs as numbers from 2^16 up.
    const auto special = hn::Ge(hn::Abs(wide), hn::Set(d, 0x1p16F));
    return hn::Or(wide, hn::IfThenElseZero(special, hn::Inf(d)));
  } else if constexpr (std::is_same_v<From, BFloat16>) {
    return hn::BitCast(d, hn::ShiftLeft<16>(Resize(int32, v)));
  } else if constexpr (std::is_same_v<To, Float16>) {
    return hn::BitCast(d, hn::DemoteTo(hn::Rebind<hwy::float16_t, D>(), v));
  } else if constexpr (std::is_same_v<To, BFloat16>) {
    return hn::BitCast(d, hn::DemoteTo(hn::Rebind<hwy::bfloat16_t, D>(), v));
  } else if constexpr (std::is_same_v<To, bool>) {
    const auto zero = hn::RebindMask(int32, hn::Eq(v, hn::Zero(hn::DFromV<V>())));
    return Resize(d, hn::IfThenZeroElse(zero, hn::Set(int32, 1)));
  } else if constexpr (!kIsFloat<To> && kIsFloat<From>) {
    return Saturate(d, v);
  } else if constexpr (!kIsFloat<To>) {
    return Resize(d, v);
  } else if constexpr (sizeof(From) < 4) {
    return ConvertLanes<To, int32_t>(d, Resize(int32, v));
  } else if constexpr (sizeof(To) == sizeof(From)) {
    return hn::ConvertTo(d, v);
  } else if constexpr (sizeof(To) > sizeof(From)) {
    return hn::PromoteTo(d, v);
  } else {
    return hn::DemoteTo(d, v);
  }
}

// Loads as many elements as `d` has lanes, and converts them to To.
template <typename To, class D, typename From>
HWY_INLINE hn::Vec<D> LoadAs(D d, const From* from) {
  const hn::Rebind<Lane<From>, D> stored;
  return ConvertLanes<To, From>(d, hn::LoadU(stored, reinterpret_cast<const Lane<From>*>(from)));
}

}  // namespace tensord::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // TENSORD_KERNELS_CPU_LANES_INL_H_
