// KeyCode for vectors of 32-bit elements, the filter by which top-k skips most of them, and
// the partition that shares a long sort out.
#if defined(TENSORD_KERNELS_CPU_REDUCTION_KEYS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORD_KERNELS_CPU_REDUCTION_KEYS_INL_H_
#undef TENSORD_KERNELS_CPU_REDUCTION_KEYS_INL_H_
#else
#define TENSORD_KERNELS_CPU_REDUCTION_KEYS_INL_H_
#endif

#include "kernels/cpu/reduction/line_loops.h"
#include "kernels/cpu/reduction/walk-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensord::cpu::HWY_NAMESPACE::lines {

using Code = KeyLoops::Code;
using Keys = Vector<uint32_t>;

// Between sign and magnitude, and two's complement; it is its own inverse but for -0.
HWY_INLINE Vector<int32_t> SignedMagnitude(Vector<int32_t> bits) {
  const auto negative = hn::BroadcastSignBit(bits);
  return hn::Sub(hn::Xor(hn::And(bits, Splat(kHighest<int32_t>)), negative), negative);
}

HWY_INLINE auto IsNanBits(Vector<int32_t> bits) {
  return hn::Gt(hn::And(bits, Splat(kHighest<int32_t>)), Splat<int32_t>(Code::kInfinity));
}

HWY_INLINE Keys EncodeLanes(Code code, Keys x) {
  auto number = hn::BitCast(Tag<int32_t>(), x);
  if (code.real) {
    number = hn::IfThenElse(IsNanBits(number), Splat(kHighest<int32_t>), SignedMagnitude(number));
  }
  return hn::Xor(hn::BitCast(Tag<uint32_t>(), number), Splat(code.flip));
}

inline bool Encode(Code code, const uint32_t* x, int64_t count, uint32_t* keys) {
  const Tag<int32_t> d;
  auto lossy = hn::MaskFalse(d);
  Walk<uint32_t>(0, count, [&](int64_t i, auto part) HWY_ATTR {
    const Keys v = part.Load(x + i);
    const auto bits = hn::BitCast(d, v);
    lossy = hn::Or(lossy, hn::Or(IsNanBits(bits), hn::Eq(bits, Splat(kLowest<int32_t>))));
    part.Store(EncodeLanes(code, v), keys + i);
  });
  return code.real && !hn::AllFalse(d, lossy);
}

inline void Decode(Code code, uint32_t* keys, int64_t count) {
  Walk<uint32_t>(0, count, [&](int64_t i, auto part) HWY_ATTR {
    auto number = hn::BitCast(Tag<int32_t>(), hn::Xor(part.Load(keys + i), Splat(code.flip)));
    if (code.real) number = SignedMagnitude(number);
    part.Store(hn::BitCast(Tag<uint32_t>(), number), keys + i);
  });
}

inline void EncodeWithMinima(Code code, const uint32_t* x, int64_t count, uint32_t* keys,
                             int64_t groups, uint32_t* minima) {
  static_assert(kKeyGroupUnit % kLanes<uint32_t> == 0);
  const Whole all;
  for (int64_t first = 0; first < count; first += groups) {
    for (int64_t i = 0; i < groups; i += kLanes<uint32_t>) {
      const Keys v = EncodeLanes(code, all.Load(x + first + i));
      all.Store(v, keys + first + i);
      all.Store(first == 0 ? v : hn::Min(v, all.Load(minima + i)), minima + i);
    }
  }
}

inline int64_t PackUpTo(const uint32_t* keys, int64_t count, uint32_t bound, int64_t first,
                        uint64_t* items) {
  const Tag<uint32_t> d;
  constexpr int64_t kSpan = 64;
  int64_t found = 0;
  const auto pack = [&](int64_t i) {
    items[found++] = uint64_t{keys[i]} << 32 | static_cast<uint64_t>(first + i);
  };
  int64_t i = 0;
  for (; i + kSpan <= count; i += kSpan) {
    uint64_t hits = 0;
    HWY_UNROLL(8)
    for (int64_t j = 0; j < kSpan; j += kLanes<uint32_t>) {
      const Keys v = hn::LoadU(d, keys + i + j);
      hits |= hn::BitsFromMask(d, hn::Eq(hn::Min(v, Splat(bound)), v)) << j;
    }
    for (; hits != 0; hits &= hits - 1) pack(i + hwy::Num0BitsBelowLS1Bit_Nonzero64(hits));
  }
  for (; i < count; ++i) {
    if (keys[i] <= bound) pack(i);
  }
  return found;
}

template <typename Item>
int64_t Partition(const Item* from, int64_t count, Item pivot, Item* to) {
  const Tag<Item> d;
  constexpr int64_t kStep = kLanes<Item>;
  int64_t low = 0;
  int64_t high = count;
  // Whole vectors are stored at both ends, so the gap between them must hold two.
  for (; high - low >= 2 * kStep; from += kStep) {
    const auto v = hn::LoadU(d, from);
    const auto above = hn::Gt(v, Splat(pivot));
    const auto highs = static_cast<int64_t>(hn::CountTrue(d, above));
    const auto lows_first = hn::CompressNot(v, above);
    hn::StoreU(lows_first, d, to + low);
    if constexpr (hn::CompressIsPartition<Item>::value) {
      hn::StoreU(lows_first, d, to + high - kStep);
    } else {
      hn::StoreU(hn::Reverse(d, hn::Compress(v, above)), d, to + high - kStep);
    }
    low += kStep - highs;
    high -= highs;
  }
  return low + PartitionOneByOne(from, high - low, pivot, to + low);
}

}  // namespace tensord::cpu::HWY_NAMESPACE::lines
HWY_AFTER_NAMESPACE();

#endif  // TENSORD_KERNELS_CPU_REDUCTION_KEYS_INL_H_
