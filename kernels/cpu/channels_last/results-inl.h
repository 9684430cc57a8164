// Loading and storing the channels of a pixel. Included once for each vector target.
#if defined(TENSORD_KERNELS_CPU_CHANNELS_LAST_RESULTS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORD_KERNELS_CPU_CHANNELS_LAST_RESULTS_INL_H_
#undef TENSORD_KERNELS_CPU_CHANNELS_LAST_RESULTS_INL_H_
#else
#define TENSORD_KERNELS_CPU_CHANNELS_LAST_RESULTS_INL_H_
#endif

#include "hwy/highway.h"
#include "kernels/cpu/channels_last/loops.h"
#include "kernels/cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensord::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
inline constexpr int64_t kLanes = HWY_LANES(float);

HWY_INLINE Vector LoadSome(const float* from, int64_t count) {
  return HWY_LIKELY(count >= kLanes) ? hn::LoadU(Floats(), from) : hn::LoadN(Floats(), from, count);
}

HWY_INLINE void StoreSome(Vector v, float* to, int64_t count) {
  if (HWY_LIKELY(count >= kLanes)) return hn::StoreU(v, Floats(), to);
  hn::StoreN(v, Floats(), to, count);
}

// Takes sums that have their bias.
HWY_INLINE void StoreResult(Vector v, const Results& out, int64_t at, int64_t count) {
  if (out.addend != nullptr) v = hn::Add(v, LoadSome(out.addend + at, count));
  const Floats d;
  if (out.relu) v = vmath::AtMost(hn::Set(d, out.ceiling), vmath::AtLeast(hn::Zero(d), v));
  StoreSome(v, out.data + at, count);
}

HWY_INLINE Vector LoadBias(const Results& out, int64_t filter, int64_t count) {
  return out.bias != nullptr ? LoadSome(out.bias + filter, count) : hn::Zero(Floats());
}

}  // namespace tensord::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // TENSORD_KERNELS_CPU_CHANNELS_LAST_RESULTS_INL_H_
