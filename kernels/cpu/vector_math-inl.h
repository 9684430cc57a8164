// Functions of float32 vectors: vmath::Exp(d, x). Each is within 4 ULP over the whole range, unless
// it says otherwise, with subnormals, infinities and NaN as in C. A lane's result never depends on
// the other lanes. Included once for each vector target, hence the guard that toggles.
//
// The polynomials are minimax fits of the relative error, lowest degree first.
#if defined(TENSORD_KERNELS_CPU_VECTOR_MATH_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORD_KERNELS_CPU_VECTOR_MATH_INL_H_
#undef TENSORD_KERNELS_CPU_VECTOR_MATH_INL_H_
#else
#define TENSORD_KERNELS_CPU_VECTOR_MATH_INL_H_
#endif

#include <cstdint>

#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tensord::cpu::HWY_NAMESPACE::vmath {

namespace hn = hwy::HWY_NAMESPACE;

// x < limit ? limit : x, so a NaN in x passes.
template <class V>
HWY_INLINE V AtLeast(V limit, V x) {
  if constexpr (HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE2) return hn::Max(limit, x);
  return hn::IfThenElse(hn::Lt(x, limit), limit, x);
}

// x > limit ? limit : x.
template <class V>
HWY_INLINE V AtMost(V limit, V x) {
  if constexpr (HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE2) return hn::Min(limit, x);
  return hn::IfThenElse(hn::Gt(x, limit), limit, x);
}

template <class D, class V, typename... Higher>
HWY_INLINE V Polynomial(D d, V x, float lowest, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return hn::Set(d, lowest);
  } else {
    return hn::MulAdd(vmath::Polynomial(d, x, higher...), x, hn::Set(d, lowest));
  }
}

namespace internal {

inline constexpr float kLog2E = 1.44269504F;
// The first has so few bits that its product with an exponent is exact.
inline constexpr float kLn2High = 0.693359375F;
inline constexpr float kLn2Low = -2.12194440e-4F;
// Adding this rounds to a whole number n, and leaves the biased exponent of 2^n in the low bits.
inline constexpr float kRounder = 0x1.8p23F + 127;

// x = n ln 2 + rest.
template <class V>
struct Reduced {
  V biased;  // n + kRounder.
  V rest;
};

// Of high + low, where `sum` is close to that.
template <class D, class V>
HWY_INLINE Reduced<V> Reduce(D d, V sum, V high, V low) {
  const V biased = hn::MulAdd(sum, hn::Set(d, kLog2E), hn::Set(d, kRounder));
  const V n = hn::Sub(biased, hn::Set(d, kRounder));
  return {biased, hn::Add(hn::NegMulAdd(n, hn::Set(d, kLn2High), high),
                          hn::NegMulAdd(n, hn::Set(d, kLn2Low), low))};
}

template <class D, class V>
HWY_INLINE Reduced<V> Reduce(D d, V x) {
  const V biased = hn::MulAdd(x, hn::Set(d, kLog2E), hn::Set(d, kRounder));
  const V n = hn::Sub(biased, hn::Set(d, kRounder));
  const V most = hn::NegMulAdd(n, hn::Set(d, kLn2High), x);
  return {biased, hn::NegMulAdd(n, hn::Set(d, kLn2Low), most)};
}

// (e^r - 1 - r) / r^2, for |r| up to ln 2 / 2.
template <class D, class V>
HWY_INLINE V ExpTail(D d, V r) {
  return vmath::Polynomial(d, r, 0.49999997F, 0.16666545F, 0.04166744F, 0.008366447F,
                           0.0013870527F);
}

template <class D, class V>
HWY_INLINE V SmallExpm1(D d, V r) {
  return hn::MulAdd(hn::Mul(r, r), ExpTail(d, r), r);
}

template <class D, class V>
HWY_INLINE V SmallExp(D d, V r) {
  const V one = hn::Set(d, 1.0F);
  return hn::MulAdd(hn::MulAdd(ExpTail(d, r), r, one), r, one);
}

// 2^n, for n from -126 to 127.
template <class D, class V>
HWY_INLINE V PowerOfTwo(D d, V biased) {
  return hn::BitCast(d, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<D>(), biased)));
}

// x 2^n, for n from -190 to 190, rounded once. Where PowerOfTwo serves, the bits are the same.
template <class D, class V>
HWY_INLINE V ScaleFar(D d, V x, V biased) {
  const V rounder = hn::Set(d, kRounder);
  const V last = hn::Min(hn::Max(biased, hn::Set(d, kRounder - 126)), hn::Set(d, kRounder + 127));
  const V first = hn::Add(hn::Sub(biased, last), rounder);
  return hn::Mul(hn::Mul(x, PowerOfTwo(d, first)), PowerOfTwo(d, last));
}

// e^x - 1, for |x| up to 87.
template <class D, class V>
HWY_INLINE V NearExpm1(D d, V x) {
  const Reduced<V> reduced = Reduce(d, x);
  const V scale = PowerOfTwo(d, reduced.biased);
  return hn::MulAdd(scale, SmallExpm1(d, reduced.rest), hn::Sub(scale, hn::Set(d, 1.0F)));
}

// ln(x / 2^shift), for a positive normal x.
template <class D, class V, class VI>
HWY_INLINE V NormalLog(D d, V x, VI shift) {
  const hn::RebindToSigned<D> di;
  const VI bits = hn::BitCast(di, x);
  const VI exponent = hn::ShiftRight<23>(hn::Sub(bits, hn::Set(di, 0x3f3504f3)));  // Of sqrt(1/2).
  const V f = hn::Sub(hn::BitCast(d, hn::Sub(bits, hn::ShiftLeft<23>(exponent))), hn::Set(d, 1.0F));
  const V n = hn::ConvertTo(d, hn::Sub(exponent, shift));
  const V square = hn::Mul(f, f);
  const V even = vmath::Polynomial(d, square, -0.4999999F, -0.2500178F, -0.16570206F, -0.1430864F);
  const V odd = vmath::Polynomial(d, square, 0.33333948F, 0.19962141F, 0.14917217F, 0.087374136F);
  return hn::MulAdd(n, hn::Set(d, 0.693147181F), hn::MulAdd(square, hn::MulAdd(odd, f, even), f));
}

}  // namespace internal

// With kNear, the caller knows that every lane's magnitude is below the function's limit. The bits
// are the same, and without a branch the work on several vectors can be interleaved.
inline constexpr float kExpNear = 87;  // Sigmoid's too.
inline constexpr float kGeluNear = 13;
inline constexpr float kGeluTanhNear = 9.9F;

// Within 2 ULP.
template <bool kNear = false, class D, class V>
HWY_INLINE V Exp(D d, V x) {
  if (kNear || HWY_LIKELY(hn::AllTrue(d, hn::Lt(hn::Abs(x), hn::Set(d, kExpNear))))) {
    const auto [biased, rest] = internal::Reduce(d, x);
    return hn::Mul(internal::SmallExp(d, rest), internal::PowerOfTwo(d, biased));
  }
  // Masked scores come here. They get their zero without an underflow, which some CPUs take slowly.
  const auto vanishes = hn::Lt(x, hn::Set(d, -104.0F));
  const auto [biased, rest] =
      internal::Reduce(d, hn::IfThenZeroElse(vanishes, AtMost(hn::Set(d, 89.0F), x)));
  return hn::IfThenZeroElse(vanishes, internal::ScaleFar(d, internal::SmallExp(d, rest), biased));
}

template <class D, class V>
HWY_INLINE V Expm1(D d, V x) {
  const V near = hn::CopySign(internal::NearExpm1(d, AtLeast(hn::Set(d, -20.0F), x)), x);
  const auto is_far = hn::Gt(x, hn::Set(d, 87.0F));
  if (HWY_LIKELY(hn::AllFalse(d, is_far))) return near;
  return hn::IfThenElse(is_far, vmath::Exp(d, x), near);
}

template <class D, class V>
HWY_INLINE V Log(D d, V x) {
  const hn::RebindToSigned<D> di;
  const auto is_large = hn::Ge(x, hn::Set(d, 0x1p-126F));
  const auto is_finite = hn::Lt(x, hn::Inf(d));
  if (HWY_LIKELY(hn::AllTrue(d, hn::And(is_large, is_finite)))) {
    return internal::NormalLog(d, x, hn::Zero(di));
  }
  V y = internal::NormalLog(d, hn::IfThenElse(is_large, x, hn::Mul(x, hn::Set(d, 0x1p24F))),
                            hn::IfThenZeroElse(hn::RebindMask(di, is_large), hn::Set(di, 24)));
  y = hn::IfThenElse(hn::Eq(x, hn::Zero(d)), hn::Neg(hn::Inf(d)), y);
  y = hn::IfThenElse(hn::Lt(x, hn::Zero(d)), hn::NaN(d), y);
  return hn::IfThenElse(is_finite, y, x);
}

template <class D, class V>
HWY_INLINE V Log1p(D d, V x) {
  const V one = hn::Set(d, 1.0F);
  const V sum = hn::Add(x, one);
  // What the sum rounded off, to first order. It is NaN where the logarithm is infinite.
  const V lost = hn::Div(hn::Sub(x, hn::Sub(sum, one)), sum);
  const V y = hn::Add(vmath::Log(d, sum), hn::IfThenZeroElse(hn::IsNaN(lost), lost));
  return hn::CopySign(y, x);
}

// By the addition theorem, with |x| = n ln 2 / 2 + r and tanh(n ln 2 / 2) = (2^n - 1) / (2^n + 1).
template <class D, class V>
HWY_INLINE V Tanh(D d, V x) {
  const V a = AtMost(hn::Set(d, 10.0F), hn::Abs(x));
  const V rounder = hn::Set(d, internal::kRounder);
  const V biased = hn::MulAdd(a, hn::Set(d, 2 * internal::kLog2E), rounder);
  const V r = hn::NegMulAdd(hn::Sub(biased, rounder), hn::Set(d, 0.34657359F), a);
  const V square = hn::Mul(r, r);
  const V t =
      hn::MulAdd(hn::Mul(r, square), vmath::Polynomial(d, square, -0.33331254F, 0.13109586F), r);
  const V below = hn::Sub(internal::PowerOfTwo(d, biased), hn::Set(d, 1.0F));
  const V above = hn::Add(internal::PowerOfTwo(d, biased), hn::Set(d, 1.0F));
  return hn::CopySignToAbs(hn::Div(hn::MulAdd(t, above, below), hn::MulAdd(t, below, above)), x);
}

template <bool kNear = false, class D, class V>
HWY_INLINE V Sigmoid(D d, V x) {
  const V one = hn::Set(d, 1.0F);
  const V small = vmath::Exp<kNear>(d, hn::Or(x, hn::SignBit(d)));
  return hn::Div(hn::IfNegativeThenElse(x, small, one), hn::Add(small, one));
}

// ln(1 + e^x).
template <class D, class V>
HWY_INLINE V Softplus(D d, V x) {
  const V small = vmath::Exp(d, hn::Or(x, hn::SignBit(d)));
  return hn::Add(AtLeast(hn::Zero(d), x), vmath::Log1p(d, small));
}

// As 1 - e^-g, where g = -ln erfc(x) is nearly a parabola.
template <class D, class V>
HWY_INLINE V Erf(D d, V x) {
  const V a = AtMost(hn::Set(d, 4.0F), hn::Abs(x));
  const V square = hn::Mul(a, a);
  const V low = vmath::Polynomial(d, a, 0.12837921F, 0.63661623F, 0.10281739F, -0.01933354F);
  const V high =
      vmath::Polynomial(d, a, 0.00022703374F, 0.001232863F, -0.0003730308F, 3.943393e-05F);
  const V excess = hn::MulAdd(hn::Mul(square, square), high, low);
  return hn::CopySign(internal::NearExpm1(d, hn::NegMulSub(a, excess, a)), x);
}

// x P(X < x) for a standard normal X, within 8 ULP. With a = |x| that is relu(x) - a P(X > a), and
// the tail is e^(-a^2 / 2) times a rational function. Minus infinity gives NaN, as the formula
// does.
template <bool kNear = false, class D, class V>
HWY_INLINE V Gelu(D d, V x) {
  const V a = kNear ? hn::Abs(x) : AtMost(hn::Set(d, 14.5F), hn::Abs(x));
  const V minus_half = hn::Set(d, -0.5F);
  // The exponent is large, so it needs twice the precision.
  V head = a;
  if constexpr (!HWY_NATIVE_FMA) {
    head = hn::And(a, hn::BitCast(d, hn::Set(hn::RebindToUnsigned<D>(), 0xfffff000U)));
  }
  const V half = hn::Mul(head, minus_half);
  const V high = hn::Mul(half, head);
  const V low = HWY_NATIVE_FMA ? hn::MulSub(half, head, high)
                               : hn::Mul(hn::Mul(hn::Sub(a, head), minus_half), hn::Add(a, head));
  const auto [biased, rest] =
      internal::Reduce(d, HWY_NATIVE_FMA ? high : hn::Add(high, low), high, low);
  const V ratio =
      hn::Div(vmath::Polynomial(d, a, 0.5F, 0.43759525F, 0.18269035F, 0.040441886F, 0.004085613F),
              vmath::Polynomial(d, a, 1.0F, 1.6730753F, 1.2002978F, 0.46802548F, 0.101379365F,
                                0.01024099F));
  const V tail = hn::Mul(hn::Mul(a, ratio), internal::SmallExp(d, rest));
  const V relu = AtLeast(hn::SignBit(d), x);
  if (kNear || HWY_LIKELY(hn::AllTrue(d, hn::Lt(a, hn::Set(d, kGeluNear))))) {
    return hn::Sub(relu, hn::Mul(tail, internal::PowerOfTwo(d, biased)));
  }
  return hn::IfThenElse(hn::Eq(x, hn::Neg(hn::Inf(d))), hn::NaN(d),
                        hn::Sub(relu, internal::ScaleFar(d, tail, biased)));
}

// GELU's tanh approximation, as x sigmoid(u). Far below zero the rounding of u limits it.
template <bool kNear = false, class D, class V>
HWY_INLINE V GeluTanh(D d, V x) {
  const V factor = hn::Add(hn::Set(d, 1.5957691216057307118F),
                           hn::Mul(hn::Set(d, 0.071354816272600248776F), hn::Mul(x, x)));
  return hn::Mul(x, vmath::Sigmoid<kNear>(d, hn::Mul(x, factor)));
}

}  // namespace tensord::cpu::HWY_NAMESPACE::vmath
HWY_AFTER_NAMESPACE();

#endif  // TENSORD_KERNELS_CPU_VECTOR_MATH_INL_H_
