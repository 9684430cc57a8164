#include "kernels/cpu/contraction/gate_loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/contraction/gate_loops.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// After foreach_target.h, which includes this file again for each target.
#include "hwy/highway.h"
#include "kernels/cpu/channels_last/results-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensord::cpu::HWY_NAMESPACE {
namespace {

// One vector of units.
struct Units {
  HWY_INLINE Vector Load(const float* from) const { return LoadSome(from + at, g.units - at); }
  HWY_INLINE void Store(Vector v, float* to) const { StoreSome(v, to + at, g.units - at); }
  HWY_INLINE Vector Input(int gate) const { return Load(g.x + gate * g.x_stride); }
  HWY_INLINE Vector Past(int gate) const { return Load(g.past + gate * g.past_stride); }
  HWY_INLINE Vector Sum(int gate) const { return hn::Add(Input(gate), Past(gate)); }
  HWY_INLINE Vector Open(int gate) const { return vmath::Sigmoid(Floats(), Sum(gate)); }

  const Gates& g;
  int64_t at;
};

HWY_INLINE Vector Squash(Vector x) { return vmath::Tanh(Floats(), x); }

HWY_INLINE Vector Rnn(const Units& u) { return Squash(u.Sum(0)); }

HWY_INLINE Vector LstmCell(const Units& u) {
  enum : uint8_t { kInput, kOutput, kForget, kFresh };
  const Vector kept = hn::Mul(u.Open(kForget), u.Load(u.g.c));
  u.Store(hn::MulAdd(u.Open(kInput), Squash(u.Sum(kFresh)), kept), u.g.c);
  return u.Open(kOutput);
}

HWY_INLINE Vector LstmOutput(const Units& u) {
  return hn::Mul(u.Load(u.g.next_h), Squash(u.Load(u.g.c)));
}

HWY_INLINE Vector Update(const Units& u, Vector fresh) {
  const Vector kept = u.Open(0);
  return hn::MulAdd(hn::Sub(hn::Set(Floats(), 1), kept), Squash(fresh),
                    hn::Mul(kept, u.Load(u.g.h)));
}

HWY_INLINE Vector LateResetGru(const Units& u) {
  return Update(u, hn::MulAdd(u.Open(1), hn::Add(u.Past(2), u.Load(u.g.reset_bias)), u.Input(2)));
}

HWY_INLINE Vector Reset(const Units& u) { return hn::Mul(u.Open(1), u.Load(u.g.h)); }

HWY_INLINE Vector Gru(const Units& u) { return Update(u, u.Sum(2)); }

template <Vector (*kNext)(const Units&)>
void Loop(const Gates& gates) {
  const Gates g = gates;
  for (int64_t at = 0; at < g.units; at += kLanes) {
    const Units units = {g, at};
    units.Store(kNext(units), g.next_h);
  }
}

// In two passes, since one chain of both would be too long for the processor to overlap.
void Lstm(const Gates& gates) {
  Loop<LstmCell>(gates);
  Loop<LstmOutput>(gates);
}

const GateLoops* Table() {
  static constexpr GateLoops kLoops = {Loop<Rnn>, Lstm, Loop<LateResetGru>, Loop<Reset>, Loop<Gru>};
  return &kLoops;
}

}  // namespace
}  // namespace tensord::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensord::cpu {

HWY_EXPORT(Table);
const GateLoops& BestGateLoops() { return *HWY_DYNAMIC_DISPATCH(Table)(); }

}  // namespace tensord::cpu
#endif
