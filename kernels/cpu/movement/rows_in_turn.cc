#include "kernels/cpu/movement/rows_in_turn.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/movement/rows_in_turn.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// After foreach_target.h, which includes this file again for each target.
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tensord::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr int64_t kLine = 64;

template <bool kStream>
HWY_INLINE void CopyLine(std::byte* to, const std::byte* from) {
  const hn::CappedTag<uint8_t, kLine> d;
  constexpr int64_t kStep = hn::MaxLanes(d);
  HWY_UNROLL(4)
  for (int64_t i = 0; i < kLine; i += kStep) {
    const auto bytes = hn::LoadU(d, reinterpret_cast<const uint8_t*>(from + i));
    if constexpr (kStream) {
      hn::Stream(bytes, d, reinterpret_cast<uint8_t*>(to + i));
    } else {
      hn::StoreU(bytes, d, reinterpret_cast<uint8_t*>(to + i));
    }
  }
}

template <bool kStream>
HWY_INLINE void CopyAll(absl::Span<const PartRows> parts, int64_t begin, int64_t end) {
  for (int64_t row = begin; row < end; ++row) {
    for (const PartRows& part : parts) {
      std::byte* to = part.to + row * part.to_stride;
      const std::byte* from = part.from + row * part.from_stride;
      // The last line may overlap the one before.
      const int64_t last = part.bytes - kLine;
      for (int64_t at = 0; at < last; at += kLine) CopyLine<kStream>(to + at, from + at);
      CopyLine<kStream>(to + last, from + last);
    }
  }
}

void CopyInTurn(absl::Span<const PartRows> parts, int64_t begin, int64_t end, bool stream) {
  stream ? CopyAll<true>(parts, begin, end) : CopyAll<false>(parts, begin, end);
}

}  // namespace
}  // namespace tensord::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensord::cpu {

HWY_EXPORT(CopyInTurn);
void CopyRowsInTurn(absl::Span<const PartRows> parts, int64_t begin, int64_t end, bool stream) {
  HWY_DYNAMIC_DISPATCH(CopyInTurn)(parts, begin, end, stream);
}

}  // namespace tensord::cpu
#endif
