// The element-wise loops. They give the bits of ConvertElement and AffineReal, NaN payloads aside.
#include <algorithm>
#include <cmath>

#include "kernels/cpu/loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/math_loops.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// After foreach_target.h, which includes this file again for each target.
#include "hwy/highway.h"
#include "kernels/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensord::cpu::HWY_NAMESPACE {
namespace {

template <typename To, typename From>
void Convert(void* to, const void* from, int64_t count) {
  auto* y = static_cast<To*>(to);
  const auto* x = static_cast<const From*>(from);
  using Wider = std::conditional_t<(sizeof(To) > sizeof(From)), To, From>;
  const hn::Rebind<Lane<To>, hn::ScalableTag<Lane<Wider>>> d;
  int64_t i = 0;
  for (; i + LaneCount(d) <= count; i += LaneCount(d)) {
    hn::StoreU(LoadAs<To>(d, x + i), d, reinterpret_cast<Lane<To>*>(y + i));
  }
  for (; i < count; ++i) {
    y[i] = ConvertElement<To>(x[i]);
    if constexpr (std::is_same_v<To, Float16> && std::is_same_v<From, float>) {
      // A NaN keeps its leading bits, as in a vector.
      if (std::isnan(x[i])) y[i].bits |= BitCast<uint32_t>(x[i]) >> 13 & 0x3ffU;
    }
  }
}

template <typename Real, typename Function>
HWY_INLINE int64_t MapVectors(Real* y, const Real* x, int64_t i, int64_t count, bool stream,
                              const Function& function) {
  const hn::ScalableTag<Real> d;
  const int64_t lanes = LaneCount(d);
  for (; i + 2 * lanes <= count; i += 2 * lanes) {
    const auto first = function(hn::LoadU(d, x + i));
    const auto second = function(hn::LoadU(d, x + i + lanes));
    if (stream) {
      hn::Stream(first, d, y + i);
      hn::Stream(second, d, y + i + lanes);
    } else {
      hn::StoreU(first, d, y + i);
      hn::StoreU(second, d, y + i + lanes);
    }
  }
  return i;
}

template <typename Real>
void Affine(const tensord::Affine& op, void* to, const void* from, int64_t count, bool stream) {
  auto* y = static_cast<Real*>(to);
  const auto* x = static_cast<const Real*>(from);
  int64_t i = 0;
  for (; stream && i < count && reinterpret_cast<uintptr_t>(y + i) % 64 != 0; ++i) {
    y[i] = AffineReal(op, x[i]);
  }

  const hn::ScalableTag<Real> d;
  using V = hn::Vec<decltype(d)>;
  // Adding -0 changes no number, not even a zero, so one formula serves both orders.
  const V before = hn::Set(d, static_cast<Real>(op.bias_first ? op.bias : -0.0));
  const V after = hn::Set(d, static_cast<Real>(op.bias_first ? -0.0 : op.bias));
  const V scale = hn::Set(d, static_cast<Real>(op.scale));
  const auto linear = [=](V v)
                          HWY_ATTR { return hn::Add(hn::Mul(hn::Add(v, before), scale), after); };
  if (op.activation == Activation::kNone) {
    i = MapVectors(y, x, i, count, stream, linear);
  } else if (op.activation == Activation::kLeakyRelu) {
    const V alpha = hn::Set(d, static_cast<Real>(op.alpha));
    i = MapVectors(y, x, i, count, stream, [=](V v) HWY_ATTR {
      v = linear(v);
      return hn::IfThenElse(hn::Lt(v, hn::Zero(d)), hn::Mul(v, alpha), v);
    });
  } else {
    const V top = hn::Set(d, op.activation == Activation::kRelu6 ? Real{6} : Real{INFINITY});
    i = MapVectors(y, x, i, count, stream, [=](V v) HWY_ATTR {
      v = linear(v);
      return hn::IfThenZeroElse(hn::Lt(v, hn::Zero(d)), hn::IfThenElse(hn::Gt(v, top), top, v));
    });
  }
  for (; i < count; ++i) y[i] = AffineReal(op, x[i]);
}

template <typename Real>
void Divide(void* values, int64_t count, int64_t divisor) {
  auto* y = static_cast<Real*>(values);
  const hn::ScalableTag<Real> d;
  const auto by = static_cast<Real>(divisor);
  int64_t i = 0;
  for (; i + LaneCount(d) <= count; i += LaneCount(d)) {
    hn::StoreU(hn::Div(hn::LoadU(d, y + i), hn::Set(d, by)), d, y + i);
  }
  for (; i < count; ++i) y[i] /= by;
}

double LargestMagnitude(const double* values, int64_t count) {
  const hn::ScalableTag<double> d;
  auto lanes = hn::Zero(d);
  int64_t i = 0;
  for (; i + LaneCount(d) <= count; i += LaneCount(d)) {
    lanes = hn::Max(lanes, hn::Abs(hn::LoadU(d, values + i)));
  }
  double largest = hn::ReduceMax(d, lanes);
  for (; i < count; ++i) largest = std::max(largest, std::abs(values[i]));
  return largest;
}

template <typename To, typename From>
constexpr void Add(MathLoops& loops) {
  loops.convert[DTypeIndex<From>()][DTypeIndex<To>()] = Convert<To, From>;
}

// Both ways between Hub and each of the others.
template <typename Hub, typename... Others>
constexpr void AddAround(MathLoops& loops) {
  (Add<Hub, Others>(loops), ...);
  (Add<Others, Hub>(loops), ...);
}

constexpr MathLoops MakeTable() {
  MathLoops loops = {.convert = {},
                     .float32 = {.affine = Affine<float>, .divide = Divide<float>},
                     .float64 = {.affine = Affine<double>, .divide = Divide<double>},
                     .largest_magnitude = LargestMagnitude};
  AddAround<float, double, Float16, BFloat16, int8_t, uint8_t, int16_t, uint16_t, int32_t, bool>(
      loops);
  AddAround<double, int8_t, uint8_t, int16_t, uint16_t, int32_t, uint32_t, int64_t, uint64_t>(
      loops);
  AddAround<int32_t, int8_t, uint8_t, int16_t, uint16_t, int64_t, uint64_t>(loops);
  Add<int32_t, bool>(loops);
  Add<int64_t, uint32_t>(loops);
  return loops;
}

const MathLoops* Table() {
  static constexpr MathLoops kLoops = MakeTable();
  return &kLoops;
}

}  // namespace
}  // namespace tensord::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensord::cpu {

HWY_EXPORT(Table);
const MathLoops& BestMathLoops() { return *HWY_DYNAMIC_DISPATCH(Table)(); }

}  // namespace tensord::cpu
#endif
