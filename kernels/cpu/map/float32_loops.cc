#include <array>

#include "kernels/cpu/map/loops.h"
#include "kernels/graph/primitives/map_math.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/map/float32_loops.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// After foreach_target.h, which includes this file again for each target.
#include "hwy/contrib/math/math-inl.h"
#include "hwy/highway.h"
#include "kernels/cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensord::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using map::kBlock;
using map::Operand;
using Floats = hn::CappedTag<float, kBlock / 2>;
using V = hn::Vec<Floats>;

constexpr int64_t kLanes = hn::MaxLanes(Floats());

HWY_INLINE V Get(const Operand& x, int64_t i) {
  return hn::LoadU(Floats(), reinterpret_cast<const float*>(x.data) + i);
}

HWY_INLINE void Put(V v, std::byte* to, int64_t i, bool stream) {
  if (stream) {
    hn::Stream(v, Floats(), reinterpret_cast<float*>(to) + i);
  } else {
    hn::StoreU(v, Floats(), reinterpret_cast<float*>(to) + i);
  }
}

// A long function leaves the processor too few loads in flight to keep memory busy.
HWY_INLINE void FetchAhead(const Operand& x) {
  constexpr uintptr_t kAhead = 2048;
  const uintptr_t at = reinterpret_cast<uintptr_t>(x.data) + kAhead;
  __builtin_prefetch(reinterpret_cast<const void*>(at));
  __builtin_prefetch(reinterpret_cast<const void*>(at + 64));
}

// `fast` in the lanes that `serves`, and the C library's result in the others.
HWY_NOINLINE V Mend(MapOp op, V x, V y, V fast, hn::Mask<Floats> serves) {
  const Floats d;
  std::array<float, kLanes> first;
  std::array<float, kLanes> second;
  hn::StoreU(x, d, first.data());
  hn::StoreU(y, d, second.data());
  for (int64_t i = 0; i < kLanes; ++i) first[i] = MapReal(op, first[i], second[i]);
  return hn::IfThenElse(serves, fast, hn::LoadU(d, first.data()));
}

// Highway's functions, which hold only up to a limit.
template <MapOp kOp>
HWY_INLINE V Limited(V x) {
  const Floats d;
  const float limit =
      kOp == MapOp::kAsin || kOp == MapOp::kAcos || kOp == MapOp::kAtanh ? 1 : 32768;
  const auto serves = hn::Lt(hn::Abs(x), hn::Set(d, limit));
  V y = hn::IfThenElseZero(serves, x);
  if constexpr (kOp == MapOp::kSin) y = hn::IfThenElse(hn::Eq(y, hn::Zero(d)), y, hn::Sin(d, y));
  if constexpr (kOp == MapOp::kCos) y = hn::Cos(d, y);
  if constexpr (kOp == MapOp::kAsin) y = hn::Asin(d, y);
  if constexpr (kOp == MapOp::kAcos) y = hn::Acos(d, y);
  if constexpr (kOp == MapOp::kAtan) y = hn::Atan(d, y);
  if constexpr (kOp == MapOp::kAtanh) y = hn::Atanh(d, y);
  return HWY_LIKELY(hn::AllTrue(d, serves)) ? y : Mend(kOp, x, x, y, serves);
}

// Models square and cube with pow.
HWY_INLINE V Pow(V x, V y) {
  const Floats d;
  const auto cubes = hn::Eq(y, hn::Set(d, 3.0F));
  const auto serves = hn::Or(cubes, hn::Eq(y, hn::Set(d, 2.0F)));
  const V square = hn::Mul(x, x);
  const V power = hn::IfThenElse(cubes, hn::Mul(square, x), square);
  return hn::AllTrue(d, serves) ? power : Mend(MapOp::kPow, x, y, power, serves);
}

HWY_INLINE V Sign(V x) {
  const Floats d;
  const V sign = hn::IfThenZeroElse(hn::Eq(x, hn::Zero(d)), hn::CopySignToAbs(hn::Set(d, 1.0F), x));
  return hn::IfThenElse(hn::IsNaN(x), x, sign);
}

// The limit below which a function needs no branch; 0 for one that has no such limit.
constexpr float NearLimit(MapOp op) {
  if (op == MapOp::kExp || op == MapOp::kSigmoid) return vmath::kExpNear;
  if (op == MapOp::kGelu) return vmath::kGeluNear;
  return op == MapOp::kGeluTanh ? vmath::kGeluTanhNear : 0;
}

template <MapOp kOp, bool kNear = false>
HWY_INLINE V Compute(V x, [[maybe_unused]] V y) {
  using enum MapOp;
  [[maybe_unused]] const Floats d;
  if constexpr (kOp == kNeg) return hn::Neg(x);
  if constexpr (kOp == kAbs) return hn::Abs(x);
  if constexpr (kOp == kSign) return Sign(x);
  if constexpr (kOp == kRelu) return vmath::AtLeast(hn::Zero(d), x);
  // Without the instructions, Highway loses the sign of a zero.
  if constexpr (kOp == kFloor) return hn::CopySign(hn::Floor(x), x);
  if constexpr (kOp == kCeil) return hn::CopySign(hn::Ceil(x), x);
  if constexpr (kOp == kRound) return hn::CopySign(hn::Round(x), x);
  if constexpr (kOp == kSqrt) return hn::Sqrt(x);
  if constexpr (kOp == kReciprocal) return hn::Div(hn::Set(d, 1.0F), x);
  if constexpr (kOp == kExp) return vmath::Exp<kNear>(d, x);
  if constexpr (kOp == kExpm1) return vmath::Expm1(d, x);
  if constexpr (kOp == kLog) return vmath::Log(d, x);
  if constexpr (kOp == kLog1p) return vmath::Log1p(d, x);
  if constexpr ((kOp >= kSin && kOp <= kAtan) || kOp == kAtanh) return Limited<kOp>(x);
  if constexpr (kOp == kTanh) return vmath::Tanh(d, x);
  if constexpr (kOp == kErf) return vmath::Erf(d, x);
  if constexpr (kOp == kSigmoid) return vmath::Sigmoid<kNear>(d, x);
  if constexpr (kOp == kSoftplus) return vmath::Softplus(d, x);
  if constexpr (kOp == kGelu) return vmath::Gelu<kNear>(d, x);
  if constexpr (kOp == kGeluTanh) return vmath::GeluTanh<kNear>(d, x);
  if constexpr (kOp == kAdd) return hn::Add(x, y);
  if constexpr (kOp == kSub) return hn::Sub(x, y);
  if constexpr (kOp == kMul) return hn::Mul(x, y);
  if constexpr (kOp == kDiv) return hn::Div(x, y);
  if constexpr (kOp == kPow) return Pow(x, y);
  if constexpr (kOp == kMax) return hn::IfThenElse(hn::IsNaN(x), x, vmath::AtLeast(x, y));
  if constexpr (kOp == kMin) return hn::IfThenElse(hn::IsNaN(x), x, vmath::AtMost(x, y));
}

using Block = std::array<V, kBlock / kLanes>;

template <class Function>
HWY_INLINE Block MakeBlock(const Function& vector_at) {
  Block block;
  HWY_UNROLL(8)
  for (int64_t i = 0; i < kBlock; i += kLanes) block[i / kLanes] = vector_at(i);
  return block;
}

HWY_INLINE void PutBlock(const Block& block, std::byte* to, bool stream) {
  HWY_UNROLL(8)
  for (int64_t i = 0; i < kBlock; i += kLanes) Put(block[i / kLanes], to, i, stream);
}

// For an instruction or two, where the loop itself would cost as much unless unrolled.
template <MapOp kOp>
void Light(std::byte* to, const Operand* operands, int64_t blocks, bool stream) {
  Operand x = operands[0];
  Operand y = operands[Arity(kOp) - 1];
  for (; blocks > 0; --blocks, to += kBlock * 4, x.data += x.step, y.data += y.step) {
    PutBlock(MakeBlock([&](int64_t i) HWY_ATTR { return Compute<kOp>(Get(x, i), Get(y, i)); }), to,
             stream);
  }
}

template <MapOp kFirst, MapOp kSecond, bool kOnRight>
void Paired(std::byte* to, const Operand* operands, int64_t blocks, bool stream) {
  Operand x = operands[0];
  Operand y = operands[1];
  Operand z = operands[Arity(kSecond)];
  for (; blocks > 0; --blocks, to += kBlock * 4) {
    const auto both = [&](int64_t i) HWY_ATTR {
      const V first = Compute<kFirst>(Get(x, i), Get(y, i));
      return kOnRight ? Compute<kSecond>(Get(z, i), first) : Compute<kSecond>(first, Get(z, i));
    };
    PutBlock(MakeBlock(both), to, stream);
    x.data += x.step;
    y.data += y.step;
    z.data += z.step;
  }
}

template <MapOp kOp>
HWY_NOINLINE void Heavy(std::byte* to, const Operand* operands, int64_t blocks, bool stream) {
  Operand x = operands[0];
  Operand y = operands[Arity(kOp) - 1];
  for (; blocks > 0; --blocks, to += kBlock * 4, x.data += x.step, y.data += y.step) {
    if (stream) FetchAhead(x);
    HWY_UNROLL(1)
    for (int64_t i = 0; i < kBlock; i += kLanes) {
      Put(Compute<kOp>(Get(x, i), Get(y, i)), to, i, stream);
    }
  }
}

// One vector's long chain of dependent instructions leaves most of the processor idle, so a block's
// vectors go through the function side by side. GCC interleaves them only if asked to.
template <MapOp kOp>
#if HWY_COMPILER_GCC_ACTUAL
[[gnu::optimize("schedule-insns", "sched-pressure", "fp-contract=off")]]
#endif
void Interleaved(std::byte* to, const Operand* operands, int64_t blocks, bool stream) {
  const Floats d;
  Operand x = operands[0];
  for (; blocks > 0; --blocks, to += kBlock * 4, x.data += x.step) {
    if (stream) FetchAhead(x);
    if constexpr (NearLimit(kOp) != 0) {
      // As integers, NaNs are the largest magnitudes.
      const hn::RebindToSigned<Floats> words;
      auto largest = hn::Zero(words);
      HWY_UNROLL(8)
      for (int64_t i = 0; i < kBlock; i += kLanes) {
        largest = hn::Max(largest, hn::BitCast(words, hn::Abs(Get(x, i))));
      }
      if (HWY_UNLIKELY(
              !hn::AllTrue(d, hn::Lt(hn::BitCast(d, largest), hn::Set(d, NearLimit(kOp)))))) {
        const Operand far = x;
        Heavy<kOp>(to, &far, 1, stream);
        continue;
      }
    }
    const auto near = [&](int64_t i) HWY_ATTR { return Compute<kOp, true>(Get(x, i), Get(x, i)); };
    PutBlock(MakeBlock(near), to, stream);
  }
}

template <MapOp kOp>
HWY_INLINE auto Test(V x, [[maybe_unused]] V y) {
  if constexpr (kOp == MapOp::kIsNan) return hn::IsNaN(x);
  if constexpr (kOp == MapOp::kIsInf) return hn::IsInf(x);
  if constexpr (kOp == MapOp::kEqual) return hn::Eq(x, y);
  if constexpr (kOp == MapOp::kLess) return hn::Lt(x, y);
  if constexpr (kOp == MapOp::kLessEqual) return hn::Le(x, y);
}

template <MapOp kOp>
void Compare(std::byte* to, const Operand* operands, int64_t blocks, bool /*stream*/) {
  const hn::RebindToSigned<Floats> words;
  const hn::Repartition<int16_t, Floats> halves;
  const hn::Rebind<int8_t, decltype(halves)> bytes;
  Operand x = operands[0];
  Operand y = operands[Arity(kOp) - 1];
  for (; blocks > 0; --blocks, to += kBlock, x.data += x.step, y.data += y.step) {
    HWY_UNROLL(2)
    for (int64_t i = 0; i < kBlock; i += 2 * kLanes) {
      const auto first = hn::RebindMask(words, Test<kOp>(Get(x, i), Get(y, i)));
      const auto second = hn::RebindMask(words, Test<kOp>(Get(x, i + kLanes), Get(y, i + kLanes)));
      const auto both = hn::OrderedDemote2To(halves, hn::VecFromMask(words, first),
                                             hn::VecFromMask(words, second));
      hn::StoreU(hn::Neg(hn::DemoteTo(bytes, both)), bytes, reinterpret_cast<int8_t*>(to) + i);
    }
  }
}

void Where(std::byte* to, const Operand* operands, int64_t blocks, bool stream) {
  const hn::RebindToUnsigned<Floats> words;
  const hn::Rebind<uint8_t, Floats> bytes;
  Operand condition = operands[0];
  Operand x = operands[1];
  Operand y = operands[2];
  for (; blocks > 0; --blocks, to += kBlock * 4) {
    HWY_UNROLL(4)
    for (int64_t i = 0; i < kBlock; i += kLanes) {
      const auto flags = hn::LoadU(bytes, reinterpret_cast<const uint8_t*>(condition.data) + i);
      const auto is_false = hn::Eq(hn::PromoteTo(words, flags), hn::Zero(words));
      Put(hn::IfThenElse(hn::RebindMask(Floats(), is_false), Get(y, i), Get(x, i)), to, i, stream);
    }
    condition.data += condition.step;
    x.data += x.step;
    y.data += y.step;
  }
}

template <MapOp... kOps>
constexpr void AddLight(map::LoopTable& table) {
  ((table[static_cast<size_t>(kOps)] = {.run = Light<kOps>, .streams = true}), ...);
}

template <MapOp... kOps>
constexpr void AddHeavy(map::LoopTable& table) {
  ((table[static_cast<size_t>(kOps)] = {.run = Heavy<kOps>, .streams = true}), ...);
}

template <MapOp... kOps>
constexpr void AddInterleaved(map::LoopTable& table) {
  ((table[static_cast<size_t>(kOps)] = {.run = Interleaved<kOps>, .streams = true}), ...);
}

template <MapOp... kOps>
constexpr void AddTests(map::LoopTable& table) {
  ((table[static_cast<size_t>(kOps)] = {.run = Compare<kOps>}), ...);
}

constexpr map::LoopTable MakeTable() {
  using enum MapOp;
  map::LoopTable table;
  AddLight<kNeg, kAbs, kRelu, kSqrt, kAdd, kSub, kMul, kDiv, kMax, kMin>(table);
  AddHeavy<kSign, kFloor, kCeil, kRound, kReciprocal, kPow, kExpm1, kLog, kLog1p, kSin, kCos, kAsin,
           kAcos, kAtan, kAtanh, kSoftplus>(table);
  AddInterleaved<kExp, kTanh, kErf, kSigmoid, kGelu, kGeluTanh>(table);
  table[static_cast<size_t>(kPow)].scalar = true;
  AddTests<kIsNan, kIsInf, kEqual, kLess, kLessEqual>(table);
  table[static_cast<size_t>(kWhere)] = {.run = Where, .streams = true};
  return table;
}

const map::LoopTable* Float32Table() {
  static constexpr map::LoopTable kTable = MakeTable();
  return &kTable;
}

template <MapOp kFirst>
map::LoopFunction PairedAfter(MapOp second, bool on_right) {
  using enum MapOp;
  switch (second) {
    case kAdd: return Paired<kFirst, kAdd, false>;
    case kSub: return on_right ? Paired<kFirst, kSub, true> : Paired<kFirst, kSub, false>;
    case kMul: return Paired<kFirst, kMul, false>;
    case kAbs: return Paired<kFirst, kAbs, false>;
    case kRelu: return Paired<kFirst, kRelu, false>;
    default: return nullptr;
  }
}

map::LoopFunction ChoosePaired(MapOp first, MapOp second, bool on_right) {
  if (first == MapOp::kAdd) return PairedAfter<MapOp::kAdd>(second, on_right);
  if (first == MapOp::kSub) return PairedAfter<MapOp::kSub>(second, on_right);
  return first == MapOp::kMul ? PairedAfter<MapOp::kMul>(second, on_right) : nullptr;
}

}  // namespace
}  // namespace tensord::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensord::cpu {

HWY_EXPORT(Float32Table);
const map::LoopTable& map::BestFloat32Loops() { return *HWY_DYNAMIC_DISPATCH(Float32Table)(); }

HWY_EXPORT(ChoosePaired);
map::Loop map::PairedFloat32Loop(MapOp first, MapOp second, bool on_right) {
  return {.run = HWY_DYNAMIC_DISPATCH(ChoosePaired)(first, second, on_right), .streams = true};
}

}  // namespace tensord::cpu
#endif
