// Softmax and the normalisations.
#if defined(TENSORD_KERNELS_CPU_REDUCTION_NORMALIZE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORD_KERNELS_CPU_REDUCTION_NORMALIZE_INL_H_
#undef TENSORD_KERNELS_CPU_REDUCTION_NORMALIZE_INL_H_
#else
#define TENSORD_KERNELS_CPU_REDUCTION_NORMALIZE_INL_H_
#endif

#include <algorithm>
#include <cmath>

#include "hwy/cache_control.h"
#include "kernels/cpu/reduction/line_loops.h"
#include "kernels/cpu/reduction/walk-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensord::cpu::HWY_NAMESPACE::lines {

// A row's lanes add this many elements, and then a double takes over.
inline constexpr int64_t kSumBlock = 1024;

// Short rows go through each pass together, so that the processor has others to work on while one
// waits for its sum or its root.
inline constexpr int64_t kLargestBatch = 16;
inline int64_t BatchOf(int64_t length, int64_t elements = 512) {
  return std::clamp<int64_t>(elements / length, 1, kLargestBatch);
}

// exp(x) for x up to 0, within 3 ULP, and 0 below -87.7. Unlike a general one it
// needs no second path for the huge negative numbers that masks consist of.
HWY_INLINE Vector<float> ExpUpToOne(Vector<float> x) {
  // Here the biased exponent is 0, and so the power. Of a NaN, x86 keeps the second operand.
  const auto lowest = Splat(-88.0F);
  x = HWY_ARCH_X86 ? hn::Max(lowest, x) : hn::IfThenElse(hn::Lt(x, lowest), lowest, x);
  // Adding this rounds to an integer, and leaves the biased exponent in the low bits.
  const auto rounder = Splat(0x1.8p23F + 127);
  const auto biased = hn::MulAdd(x, Splat(1.44269504F), rounder);
  const auto twos = hn::Sub(biased, rounder);
  const auto r = hn::MulAdd(twos, Splat(2.12194440e-4F), hn::MulAdd(twos, Splat(-0.693359375F), x));
  auto series = hn::MulAdd(r, Splat(0.00829025917F), Splat(0.041898232F));
  series = hn::MulAdd(r, series, Splat(0.166676387F));
  series = hn::MulAdd(r, series, Splat(0.499991477F));
  series = hn::MulAdd(r, series, Splat(0.999999702F));
  series = hn::MulAdd(r, series, Splat(1.0F));
  const auto power = hn::ShiftLeft<23>(hn::BitCast(Tag<uint32_t>(), biased));
  return hn::Mul(series, hn::BitCast(Tag<float>(), power));
}

template <class V, HWY_IF_T_SIZE_V(V, 8)>
HWY_INLINE V ExpUpToOne(V x) {
  HWY_ALIGN double lanes[kLanes<double>];
  Whole().Store(x, lanes);
  for (double& lane : lanes) lane = std::exp(lane);
  return Whole().Load(lanes);
}

// May overlook a NaN, which spoils the sum anyway.
template <typename T>
HWY_INLINE T RowMaximum(const T* x, int64_t length) {
  const Vector<T> lowest = Splat(-T{INFINITY});
  Vector<T> even = lowest;
  Vector<T> odd = lowest;
  int64_t i = 0;
  for (; i + 4 * kLanes<T> <= length; i += 4 * kLanes<T>) {
    const auto at = [&](int64_t n) HWY_ATTR { return Whole().Load(x + i + n * kLanes<T>); };
    even = hn::Max(even, hn::Max(at(0), at(1)));
    odd = hn::Max(odd, hn::Max(at(2), at(3)));
  }
  Walk<T>(i, length, [&](int64_t j, auto part) HWY_ATTR {
    even = hn::Max(even, part.Or(part.Load(x + j), lowest));
  });
  return hn::ReduceMax(Tag<T>(), hn::Max(even, odd));
}

// Stores the powers and returns their sum. With kLog it stores nothing, and returns the sum less 1:
// the maxima are counted apart, so that they do not swallow the small powers. Meanwhile it fetches
// what lies `ahead`, for the next maximum.
template <bool kLog, typename T>
HWY_INLINE T SumPowers(const T* x, int64_t length, T maximum, T* y, int64_t ahead) {
  const Vector<T> shift = Splat(maximum);
  double total = 0;
  Vector<T> maxima = Splat<T>(0);
  for (int64_t begin = 0; begin < length; begin += kSumBlock) {
    Vector<T> sum = Splat<T>(0);
    Walk<T>(begin, std::min(length, begin + kSumBlock), [&](int64_t i, auto part) HWY_ATTR {
      FetchAhead(x + i, ahead);
      const Vector<T> shifted = part.Or(hn::Sub(part.Load(x + i), shift), Splat(-T{INFINITY}));
      Vector<T> power = ExpUpToOne(shifted);
      if constexpr (kLog) {
        const auto is_maximum = hn::Eq(shifted, Splat<T>(0));
        maxima = hn::Add(maxima, hn::IfThenElseZero(is_maximum, power));
        power = hn::IfThenZeroElse(is_maximum, power);
      } else {
        part.Store(power, y + i);
      }
      sum = hn::Add(sum, power);
    });
    total += hn::ReduceSum(Tag<T>(), sum);
  }
  if constexpr (kLog) total += hn::ReduceSum(Tag<T>(), maxima) - 1;
  return static_cast<T>(total);
}

template <typename T>
void SoftmaxRows(SoftmaxAxis op, const T* x, int64_t rows, int64_t length, T* y) {
  const int64_t batch = BatchOf(length);
  T maxima[kLargestBatch];
  T sums[kLargestBatch];
  for (int64_t first = 0; first < rows; first += batch) {
    const int64_t count = std::min(batch, rows - first);
    const T* from = x + first * length;
    T* to = y + first * length;
    for (int64_t r = 0; r < count; ++r) maxima[r] = RowMaximum(from + r * length, length);
    for (int64_t r = 0; r < count; ++r) {
      const int64_t at = r * length;
      sums[r] = op.log ? SumPowers<true>(from + at, length, maxima[r], to + at, batch * length)
                       : SumPowers<false>(from + at, length, maxima[r], to + at, batch * length);
    }
    for (int64_t r = 0; r < count; ++r, from += length, to += length) {
      const Vector<T> shift = Splat(maxima[r]);
      const Vector<T> by = Splat(op.log ? std::log1p(sums[r]) : 1 / sums[r]);
      if (op.log) {
        Walk<T>(0, length, [&](int64_t i, auto part) HWY_ATTR {
          part.Store(hn::Sub(hn::Sub(part.Load(from + i), shift), by), to + i);
        });
      } else {
        Walk<T>(0, length, [&](int64_t i, auto part) HWY_ATTR {
          part.Store(hn::Mul(part.Load(to + i), by), to + i);
        });
      }
    }
  }
}

template <typename T>
void SoftmaxColumns(SoftmaxAxis op, const T* x, const Columns& columns, T* y) {
  constexpr int64_t kRowsPerSum = 64;
  const int64_t length = columns.length;
  const int64_t width = columns.width;
  const int64_t stride = columns.stride;
  const int64_t padded = hwy::RoundUpTo(width, kLanes<T>);
  HWY_ALIGN T maxima[kWidestColumns];
  HWY_ALIGN T sums[kWidestColumns];
  HWY_ALIGN T totals[kWidestColumns];
  HWY_ALIGN T ties[kWidestColumns];  // As in SumPowers: the maxima but one, for a logarithm.
  const Whole all;
  for (int64_t i = 0; i < padded; i += kLanes<T>) {
    all.Store(Splat(-T{INFINITY}), maxima + i);
    all.Store(Splat<T>(0), sums + i);
    all.Store(Splat<T>(0), totals + i);
    all.Store(Splat<T>(-1), ties + i);
  }
  for (int64_t row = 0; row < length; ++row) {
    Walk<T>(0, width, [&](int64_t i, auto part) HWY_ATTR {
      all.Store(hn::Max(all.Load(maxima + i), part.Load(x + row * stride + i)), maxima + i);
    });
  }
  for (int64_t row = 0; row < length; ++row) {
    Walk<T>(0, width, [&](int64_t i, auto part) HWY_ATTR {
      const auto shifted = hn::Sub(part.Load(x + row * stride + i), all.Load(maxima + i));
      auto power = ExpUpToOne(shifted);
      if (op.log) {
        const auto is_maximum = hn::Eq(shifted, Splat<T>(0));
        all.Store(hn::Add(all.Load(ties + i), hn::IfThenElseZero(is_maximum, power)), ties + i);
        power = hn::IfThenZeroElse(is_maximum, power);
      }
      all.Store(hn::Add(all.Load(sums + i), power), sums + i);
      part.Store(op.log ? shifted : power, y + row * stride + i);
    });
    if ((row + 1) % kRowsPerSum != 0 && row + 1 != length) continue;
    for (int64_t i = 0; i < padded; i += kLanes<T>) {
      all.Store(hn::Add(all.Load(totals + i), all.Load(sums + i)), totals + i);
      all.Store(Splat<T>(0), sums + i);
    }
  }
  if (op.log) {
    for (int64_t i = 0; i < width; ++i) totals[i] = std::log1p(totals[i] + ties[i]);
  } else {
    for (int64_t i = 0; i < padded; i += kLanes<T>) {
      all.Store(hn::Div(Splat<T>(1), all.Load(totals + i)), totals + i);
    }
  }
  for (int64_t row = 0; row < length; ++row) {
    T* to = y + row * stride;
    Walk<T>(0, width, [&](int64_t i, auto part) HWY_ATTR {
      const auto v = part.Load(to + i);
      const auto by = all.Load(totals + i);
      part.Store(op.log ? hn::Sub(v, by) : hn::Mul(v, by), to + i);
    });
  }
}

template <typename T>
HWY_NOINLINE PowerSums<T> SumsInFrame(const T* x, int64_t length, Frame<T> frame) {
  using V = Vector<T>;
  const V factor = Splat(frame.factor);
  const V shift = Splat(frame.shift);
  const V zero = Splat<T>(0);
  double plain = 0;
  double squares = 0;
  for (int64_t begin = 0; begin < length; begin += kSumBlock) {
    const int64_t end = std::min(length, begin + kSumBlock);
    V sum = zero;
    V even = zero;
    V odd = zero;
    int64_t i = begin;
    for (; i + 4 * kLanes<T> <= end; i += 4 * kLanes<T>) {
      const auto at = [&](int64_t n) HWY_ATTR {
        return hn::MulSub(Whole().Load(x + i + n * kLanes<T>), factor, shift);
      };
      const V a = at(0);
      const V b = at(1);
      const V c = at(2);
      const V d = at(3);
      sum = hn::Add(sum, hn::Add(hn::Add(a, b), hn::Add(c, d)));
      even = hn::MulAdd(c, c, hn::MulAdd(a, a, even));
      odd = hn::MulAdd(d, d, hn::MulAdd(b, b, odd));
    }
    Walk<T>(i, end, [&](int64_t j, auto part) HWY_ATTR {
      const V a = part.Or(hn::MulSub(part.Load(x + j), factor, shift), zero);
      sum = hn::Add(sum, a);
      even = hn::MulAdd(a, a, even);
    });
    plain += hn::ReduceSum(Tag<T>(), sum);
    squares += hn::ReduceSum(Tag<T>(), hn::Add(even, odd));
  }
  return {static_cast<T>(plain), static_cast<T>(squares)};
}

template <typename T>
HWY_INLINE void WriteNormalized(const NormalizeOperands<T>& p, int64_t row, Frame<T> frame,
                                Spread<T> spread, int64_t ahead) {
  using V = Vector<T>;
  const int64_t length = p.length;
  const T* x = p.x + row * length;
  T* y = p.y + row * length;
  const int64_t group = p.groups == 1 ? 0 : row % p.groups * p.channels;
  const T* scale = p.scale != nullptr ? p.scale + group : nullptr;
  const T* bias = p.bias != nullptr ? p.bias + group : nullptr;
  const int64_t span = p.channels == length ? 1 : length / p.channels;
  const bool stream = p.stream && reinterpret_cast<uintptr_t>(y) % sizeof(V) == 0 &&
                      (span == 1 ? length : span) % kLanes<T> == 0;
  const V factor = Splat(frame.factor);
  const V shift = Splat(frame.shift);
  const V rest = Splat(spread.rest);
  const V inverse = Splat(spread.inverse);
  const auto centered = [&](int64_t i, auto part) HWY_ATTR {
    FetchAhead(x + i, ahead);
    return hn::Sub(hn::MulSub(part.Load(x + i), factor, shift), rest);
  };
  const auto store = [&](V v, int64_t i, auto part) HWY_ATTR {
    if (stream) return hn::Stream(v, Tag<T>(), y + i);
    part.Store(v, y + i);
  };
  if (scale != nullptr && span == 1) {
    // Layer normalisation's usual case, with one fetch and no choice for each pair of vectors.
    int64_t done = 0;
    for (; bias != nullptr && !stream && done + 2 * kLanes<T> <= length; done += 2 * kLanes<T>) {
      FetchAhead(x + done, ahead);
      const Whole all;
      HWY_UNROLL(2)
      for (int64_t i = done; i < done + 2 * kLanes<T>; i += kLanes<T>) {
        const V d = hn::Sub(hn::MulSub(all.Load(x + i), factor, shift), rest);
        all.Store(hn::MulAdd(hn::Mul(d, inverse), all.Load(scale + i), all.Load(bias + i)), y + i);
      }
    }
    Walk<T>(done, length, [&](int64_t i, auto part) HWY_ATTR {
      const V offset = bias != nullptr ? part.Load(bias + i) : Splat<T>(-0.0);
      store(hn::MulAdd(hn::Mul(centered(i, part), inverse), part.Load(scale + i), offset), i, part);
    });
    return;
  }
  for (int64_t channel = 0; channel < p.channels; ++channel) {
    const V by = scale != nullptr ? Splat(spread.inverse * scale[channel]) : inverse;
    const V offset = Splat<T>(bias != nullptr ? bias[channel] : -0.0);
    Walk<T>(channel * span, (channel + 1) * span, [&](int64_t i, auto part) HWY_ATTR {
      store(hn::MulAdd(centered(i, part), by, offset), i, part);
    });
  }
}

template <typename T>
void Normalize(const NormalizeOperands<T>& p, int64_t begin, int64_t end) {
  const int64_t batch = BatchOf(p.length, 1536);
  const auto count = static_cast<T>(p.length);
  Frame<T> frames[kLargestBatch];
  PowerSums<T> sums[kLargestBatch];
  Spread<T> spreads[kLargestBatch];
  for (int64_t first = begin; first < end; first += batch) {
    const int64_t rows = std::min(batch, end - first);
    for (int64_t r = 0; r < rows; ++r) {
      sums[r] = SumsInFrame(p.x + (first + r) * p.length, p.length, Frame<T>{});
    }
    for (int64_t r = 0; r < rows; ++r) {
      const T* x = p.x + (first + r) * p.length;
      frames[r] = {};
      if (Reframe(p.op.norm, sums[r], count, frames[r])) {
        sums[r] = SumsInFrame(x, p.length, frames[r]);
      }
      spreads[r] = SpreadOf(p.op, sums[r], count);
    }
    for (int64_t r = 0; r < rows; ++r) {
      WriteNormalized(p, first + r, frames[r], spreads[r], batch * p.length);
      if (p.mean == nullptr) continue;
      p.mean[first + r] = frames[r].shift + spreads[r].rest;
      p.inverse_deviation[first + r] = spreads[r].inverse;
    }
  }
  if (p.stream) hwy::FlushStream();
}

}  // namespace tensord::cpu::HWY_NAMESPACE::lines
HWY_AFTER_NAMESPACE();

#endif  // TENSORD_KERNELS_CPU_REDUCTION_NORMALIZE_INL_H_
