#include "kernels/cpu/rows/row_loops.h"

#include <algorithm>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/rows/row_loops.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// After foreach_target.h, which includes this file again for each target.
#include "hwy/highway.h"
#include "kernels/cpu/lanes-inl.h"
#include "kernels/cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensord::cpu::HWY_NAMESPACE {
namespace {

using Floats = hn::ScalableTag<float>;
using V = hn::Vec<Floats>;

// `count` may be more than a vector.
HWY_INLINE V LoadOr(V rest, const float* x, int64_t count) {
  return hn::LoadNOr(rest, Floats(), x, static_cast<size_t>(std::min(count, LaneCount(Floats()))));
}

Extremes FindExtremes(const float* x, int64_t count) {
  const Floats d;
  V lowest = hn::Set(d, x[0]);
  V highest = lowest;
  auto nan = hn::MaskFalse(d);
  const auto take = [&](V v) HWY_ATTR {
    lowest = hn::Min(lowest, v);
    highest = hn::Max(highest, v);
    nan = hn::Or(nan, hn::IsNaN(v));
  };
  int64_t i = 0;
  for (; i + LaneCount(d) <= count; i += LaneCount(d)) take(hn::LoadU(d, x + i));
  if (i < count) take(LoadOr(hn::Set(d, x[0]), x + i, count - i));
  if (!hn::AllFalse(d, nan)) return {NAN, NAN};
  return {hn::ReduceMin(d, lowest), hn::ReduceMax(d, highest)};
}

float Exponentials(float* y, const float* x, int64_t count, float shift, float factor) {
  const Floats d;
  const V shifts = hn::Set(d, shift);
  V sum = hn::Zero(d);
  for (int64_t i = 0; i < count; i += LaneCount(d)) {
    const bool whole = i + LaneCount(d) <= count;
    const V v = whole ? hn::LoadU(d, x + i) : LoadOr(hn::Set(d, -INFINITY), x + i, count - i);
    const V e = hn::Mul(vmath::Exp(d, hn::Sub(v, shifts)), hn::Set(d, factor));
    sum = hn::Add(sum, e);
    if (whole) {
      hn::StoreU(e, d, y + i);
    } else {
      hn::StoreN(e, d, y + i, static_cast<size_t>(count - i));
    }
  }
  return hn::ReduceSum(d, sum);
}

// As many segments as fit the buffer go through each stage together, so that exp, the dearest, has
// whole vectors however short they are. A store may run on into the next segment, which is written
// after it.
void Softmax(float* y, const float* x, Indices offsets, int64_t begin, int64_t end) {
  const Floats d;
  const int64_t lanes = LaneCount(d);
  const V none = hn::Set(d, -INFINITY);
  HWY_ALIGN std::array<float, kRunElements + hn::MaxLanes(d)> buffer;
  const int64_t limit = offsets[end];
  while (begin < end) {
    const int64_t base = offsets[begin];
    int64_t next = begin;
    for (; next < end && offsets[next + 1] - base <= kRunElements; ++next) {
      const int64_t from = offsets[next];
      const int64_t to = offsets[next + 1];
      if (from == to) continue;
      const int64_t last = to - 1 - (to - 1 - from) % lanes;
      const V tail = LoadOr(none, x + last, to - last);
      V highest = tail;
      for (int64_t i = from; i < last; i += lanes) highest = hn::Max(highest, hn::LoadU(d, x + i));
      highest = hn::MaxOfLanes(d, highest);
      for (int64_t i = from; i < last; i += lanes) {
        hn::StoreU(hn::Sub(hn::LoadU(d, x + i), highest), d, &buffer[i - base]);
      }
      hn::StoreU(hn::Sub(tail, highest), d, &buffer[last - base]);
    }
    const int64_t used = offsets[next] - base;
    hn::StoreU(none, d, &buffer[used]);
    Exponentials(buffer.data(), buffer.data(), (used + lanes - 1) / lanes * lanes, 0, 1);
    for (; begin < next; ++begin) {
      const int64_t from = offsets[begin];
      const int64_t to = offsets[begin + 1];
      if (from == to) continue;
      const int64_t last = to - 1 - (to - 1 - from) % lanes;
      const auto rest = static_cast<size_t>(to - last);
      const V tail = hn::IfThenElseZero(hn::FirstN(d, rest), hn::LoadU(d, &buffer[last - base]));
      V sum = tail;
      for (int64_t i = from; i < last; i += lanes)
        sum = hn::Add(sum, hn::LoadU(d, &buffer[i - base]));
      const V factor = hn::Div(hn::Set(d, 1), hn::SumOfLanes(d, sum));
      for (int64_t i = from; i < last; i += lanes) {
        hn::StoreU(hn::Mul(hn::LoadU(d, &buffer[i - base]), factor), d, y + i);
      }
      if (last + lanes <= limit) {
        hn::StoreU(hn::Mul(tail, factor), d, y + last);
      } else {
        hn::StoreN(hn::Mul(tail, factor), d, y + last, rest);
      }
    }
  }
}

void Quantize(uint8_t* codes, const float* x, int64_t count, const RowCoding& shared) {
  const Floats d;
  const hn::Rebind<uint8_t, Floats> bytes;
  const RowCoding coding = shared;  // A copy, which stores of bytes cannot alias.
  int64_t i = 0;
  for (; i + LaneCount(d) <= count; i += LaneCount(d)) {
    const V exact = hn::Mul(hn::Sub(hn::LoadU(d, x + i), hn::Set(d, coding.scaling.bias)),
                            hn::Set(d, coding.inverse));
    const V positive = hn::IfThenElseZero(hn::Gt(exact, hn::Zero(d)), exact);
    const V rounded = hn::Add(hn::Min(positive, hn::Set(d, coding.top)), hn::Set(d, 0x1p23F));
    hn::StoreU(Resize(bytes, hn::BitCast(hn::RebindToUnsigned<Floats>(), rounded)), bytes,
               codes + i);
  }
  for (; i < count; ++i) codes[i] = static_cast<uint8_t>(coding.Code(x[i]));
}

template <bool kMax, class Vector>
HWY_INLINE Vector Fold(Vector total, Vector x) {
  if constexpr (kMax) return hn::IfThenElse(hn::Or(hn::Gt(x, total), hn::IsNaN(x)), x, total);
  return hn::Add(total, x);
}

template <typename T>
HWY_INLINE T Unaligned(const std::byte* at) {
  T value;
  std::memcpy(&value, at, sizeof(T));
  return value;
}

// Reduces kBytes vectors of bytes of each row, from byte `first` on, in registers.
template <int kBits, bool kMax, bool kPlain, int kBytes, class D>
HWY_INLINE int64_t ReduceCodes(D d, float* to, const BagColumns& bag, int64_t first, int64_t begin,
                               int64_t end) {
  constexpr int kCodes = 8 / kBits;  // In a byte.
  constexpr int64_t kAhead = 24, kLine = 64;
  const hn::Rebind<uint8_t, D> bytes;
  const hn::RebindToSigned<D> ints;
  Lookup lookup = bag.lookup;
  if constexpr (kPlain) lookup.ids.wide = true;
  const int64_t lanes = LaneCount(d);
  const int64_t trailer_at = bag.trailer;
  const auto* weights = kPlain ? nullptr : static_cast<const float*>(bag.weights);
  std::array<hn::Vec<D>, kBytes * kCodes> totals;
#pragma GCC unroll 8
  for (auto& total : totals) total = hn::Set(d, kMax ? -INFINITY : 0);
  int64_t rows = end - begin;
  const auto fetch = [&](int64_t i) HWY_ATTR __attribute__((always_inline)) {
    if (HWY_UNLIKELY(i + kAhead >= lookup.ids.count)) return;
    const std::byte* next = lookup.Row(lookup.ids[i + kAhead]);
    for (int64_t at = 0; at < kBytes * lanes; at += kLine) Prefetch(next, first + at);
    if (first + kBytes * lanes != trailer_at) Prefetch(next, first + kBytes * lanes - 1);
    Prefetch(next, trailer_at + kBits - 1);
  };
  int64_t i = begin;
  // Adding four rows' biases as one spares a fifth of the arithmetic. More would cost accuracy, as
  // the totals would stray further from zero.
  for (; kPlain && i + 4 <= end; i += 4) {
    const auto is_row = [&](int r) { return lookup.IsRow(lookup.ids[i + r]); };
    if (HWY_UNLIKELY(!is_row(0) || !is_row(1) || !is_row(2) || !is_row(3))) break;
    float biases = 0;
#pragma GCC unroll 4
    for (int r = 0; r < 4; ++r) {
      fetch(i + r);
      const std::byte* row = lookup.Row(lookup.ids[i + r]);
      const auto scale = hn::Set(d, Unaligned<float>(row + trailer_at));
      biases += Unaligned<float>(row + trailer_at + 4);
#pragma GCC unroll 8
      for (int v = 0; v < kBytes; ++v) {
        const auto* from = reinterpret_cast<const uint8_t*>(row) + first + v * lanes;
        const auto codes = hn::ConvertTo(d, hn::PromoteTo(ints, hn::LoadU(bytes, from)));
        totals[v] = hn::MulAdd(codes, scale, totals[v]);
      }
    }
#pragma GCC unroll 8
    for (auto& total : totals) total = hn::Add(total, hn::Set(d, biases));
  }
  for (; i < end; ++i) {
    fetch(i);
    const int64_t id = lookup.ids[i];
    if (HWY_UNLIKELY(!lookup.IsRow(id))) {
      if (!bag.lookup.IsPadding(id)) return -1;
      --rows;
      continue;
    }
    const std::byte* row = lookup.Row(id);
    hn::Vec<D> scale;
    hn::Vec<D> bias;
    if constexpr (kBits == 8) {
      scale = hn::Set(d, Unaligned<float>(row + trailer_at));
      bias = hn::Set(d, Unaligned<float>(row + trailer_at + 4));
    } else {
      const hn::Rebind<uint16_t, D> halves;
      scale =
          ConvertLanes<float, Float16>(d, hn::Set(halves, Unaligned<uint16_t>(row + trailer_at)));
      bias = ConvertLanes<float, Float16>(
          d, hn::Set(halves, Unaligned<uint16_t>(row + trailer_at + 2)));
    }
    if (kMax ? bag.reversed : weights != nullptr) {
      const auto weight = hn::Set(d, kMax ? -1 : weights[i]);
      scale = hn::Mul(scale, weight);
      bias = hn::Mul(bias, weight);
    }
#pragma GCC unroll 8
    for (int v = 0; v < kBytes; ++v) {
      const auto* from = reinterpret_cast<const uint8_t*>(row) + first + v * lanes;
      const auto codes = hn::PromoteTo(ints, hn::LoadU(bytes, from));
      const auto fold = [&](hn::Vec<D>& total, auto code) HWY_ATTR {
        total = Fold<kMax>(total, hn::MulAdd(hn::ConvertTo(d, code), scale, bias));
      };
      if constexpr (kBits == 8) {
        fold(totals[v], codes);
      } else {
        fold(totals[2 * v], hn::And(codes, hn::Set(ints, 15)));
        fold(totals[2 * v + 1], hn::ShiftRight<4>(codes));
      }
    }
  }
#pragma GCC unroll 8
  for (int v = 0; v < kBytes; ++v) {
    float* at = to + (first + v * lanes) * kCodes;
    if constexpr (kBits == 8) {
      hn::StoreU(totals[v], d, at);
    } else {
      hn::StoreInterleaved2(totals[2 * v], totals[2 * v + 1], d, at);
    }
  }
  return rows;
}

// kPlain is for the commonest bags: sums of 8 bits, with int64 ids and no weights.
template <int kBits, bool kMax, bool kPlain = false>
int64_t QuantizedBag(void* to, const BagColumns& bag, int64_t begin, int64_t end) {
  if constexpr (kBits == 8 && !kMax && !kPlain) {
    if (bag.lookup.ids.wide && bag.weights == nullptr)
      return QuantizedBag<8, false, true>(to, bag, begin, end);
  }
  constexpr int kMany = kBits;  // Vectors of bytes that give eight totals.
  const Floats d;
  const int64_t lanes = LaneCount(d);
  const int64_t bytes = CodeBytes(kBits, bag.columns);
  auto* totals = static_cast<float*>(to);
  int64_t rows = 0;
  int64_t done = 0;
  if (bytes < lanes) {
    for (; done < bytes; ++done) {
      rows = ReduceCodes<kBits, kMax, kPlain, 1>(hn::CappedTag<float, 1>(), totals, bag, done,
                                                 begin, end);
    }
    return rows;
  }
  // The last pass steps back to end with the row, and computes a few columns a second time.
  const auto pass = [&](int64_t width) {
    const int64_t first = std::min(done, bytes - width);
    done = first + width;
    return first;
  };  // NOLINTBEGIN(bugprone-infinite-loop): `pass` moves `done` on.
  while (bytes >= kMany * lanes && bytes - done > kMany / 2 * lanes) {
    rows = ReduceCodes<kBits, kMax, kPlain, kMany>(d, totals, bag, pass(kMany * lanes), begin, end);
  }
  while (bytes >= kMany / 2 * lanes && bytes - done > lanes) {
    rows = ReduceCodes<kBits, kMax, kPlain, kMany / 2>(d, totals, bag, pass(kMany / 2 * lanes),
                                                       begin, end);
  }
  while (done < bytes)
    rows = ReduceCodes<kBits, kMax, kPlain, 1>(d, totals, bag, pass(lanes), begin, end);
  return rows;  // NOLINTEND(bugprone-infinite-loop)
}

// Reduces kVectors vectors of columns in registers. For a maximum, `sign` holds the bits to flip.
template <bool kMax, int kVectors>
HWY_INLINE void ReduceAdjacentColumns(float* to, const float* x, int64_t rows, int64_t stride,
                                      V sign) {
  constexpr int64_t kLine = 64, kAhead = 8192;
  const Floats d;
  const int64_t lanes = LaneCount(d);
  std::array<V, kVectors> totals;
#pragma GCC unroll 8
  for (V& total : totals) total = hn::Set(d, kMax ? -INFINITY : 0);
  for (int64_t r = 0; r < rows; ++r) {
    const float* row = x + r * stride;
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      const V some = hn::LoadU(d, row + v * lanes);
      totals[v] = Fold<kMax>(totals[v], kMax ? hn::Xor(some, sign) : some);
      if (v * sizeof(V) % kLine == 0) {
        Prefetch(reinterpret_cast<const std::byte*>(row + v * lanes), kAhead);
      }
    }
  }
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) hn::StoreU(totals[v], d, to + v * lanes);
}

// Narrow rows are reduced in registers. Of wide ones it reads four at a time from end to end, and
// fetches ahead in the order of memory.
template <bool kMax>
int64_t AdjacentBag(void* to, const BagColumns& bag, int64_t begin, int64_t end) {
  const Floats d;
  const int64_t lanes = LaneCount(d);
  const int64_t stride = bag.lookup.row_bytes / int64_t{sizeof(float)};
  const int64_t columns = bag.columns;
  const int64_t rows = end - begin;
  const float* x = reinterpret_cast<const float*>(bag.lookup.table) + begin * stride;
  auto* totals = static_cast<float*>(to);
  const V sign = hn::Set(d, bag.reversed ? -0.0F : 0.0F);
  const V identity = hn::Set(d, kMax ? -INFINITY : 0);
  const auto load = [&](const float* at) HWY_ATTR {
    return kMax ? hn::Xor(hn::LoadU(d, at), sign) : hn::LoadU(d, at);
  };
  const auto load_few = [&](const float* at, int64_t count) HWY_ATTR {
    return hn::Xor(LoadOr(hn::Xor(identity, sign), at, count), sign);
  };

  V total = identity;
  if (stride == 1) {
    int64_t i = 0;
    for (; i + lanes < rows; i += lanes) total = Fold<kMax>(total, load(x + i));
    total = Fold<kMax>(total, load_few(x + i, rows - i));
    if constexpr (kMax) {
      *totals = hn::AllFalse(d, hn::IsNaN(total)) ? hn::ReduceMax(d, total) : NAN;
    } else {
      *totals = hn::ReduceSum(d, total);
    }
    return rows;
  }
  constexpr int64_t kLineFloats = 16, kFloatsAhead = 1024;
  const auto fetch = [&](int64_t i) HWY_ATTR __attribute__((always_inline)) {
    Prefetch(reinterpret_cast<const std::byte*>(x), (i + kFloatsAhead) * int64_t{sizeof(float)});
  };
  const int64_t whole = columns - columns % lanes;
  int64_t done = 0;
  if (columns <= 16 * lanes) {
    for (; done + 8 * lanes <= whole; done += 8 * lanes) {
      ReduceAdjacentColumns<kMax, 8>(totals + done, x + done, rows, stride, sign);
    }
    if (done + 4 * lanes <= whole) {
      ReduceAdjacentColumns<kMax, 4>(totals + done, x + done, rows, stride, sign);
      done += 4 * lanes;
    }
    if (done == columns) return rows;
  }
  for (int64_t c = done; c < whole; c += lanes) hn::StoreU(identity, d, totals + c);
  int64_t r = 0;
  for (; r + 4 <= rows; r += 4) {
    for (int64_t c = done; c < whole; c += lanes) {
      const float* at = x + r * stride + c;
      for (int64_t i = 0; i < 4 * lanes; i += kLineFloats) fetch(r * stride + 4 * c + i);
      const V four = Fold<kMax>(Fold<kMax>(load(at), load(at + stride)),
                                Fold<kMax>(load(at + 2 * stride), load(at + 3 * stride)));
      hn::StoreU(Fold<kMax>(hn::LoadU(d, totals + c), four), d, totals + c);
    }
  }
  for (; r < rows; ++r) {
    for (int64_t c = done; c < whole; c += lanes) {
      fetch(r * stride + c);
      hn::StoreU(Fold<kMax>(hn::LoadU(d, totals + c), load(x + r * stride + c)), d, totals + c);
    }
  }
  if (whole == columns) return rows;
  for (r = 0; r < rows; ++r) {
    total = Fold<kMax>(total, load_few(x + r * stride + whole, columns - whole));
  }
  hn::StoreN(total, d, totals + whole, static_cast<size_t>(columns - whole));
  return rows;
}

const RowLoops* Table() {
  static constexpr RowLoops kLoops = {
      .extremes = FindExtremes,
      .exponentials = Exponentials,
      .softmax = Softmax,
      .quantize = Quantize,
      .quantized_bag = {{{QuantizedBag<8, false>, QuantizedBag<8, true>},
                         {QuantizedBag<4, false>, QuantizedBag<4, true>}}},
      .adjacent_bag = {AdjacentBag<false>, AdjacentBag<true>}};
  return &kLoops;
}

}  // namespace
}  // namespace tensord::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensord::cpu {

HWY_EXPORT(Table);
const RowLoops& BestRowLoops() { return *HWY_DYNAMIC_DISPATCH(Table)(); }

}  // namespace tensord::cpu
#endif
