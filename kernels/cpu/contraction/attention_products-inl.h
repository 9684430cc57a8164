// Attention's two products: for a strip of queries from packed panels, and for one query from keys
// and values where they lie. Included once for each vector target, hence the guard that toggles.
#if defined(TENSORD_KERNELS_CPU_CONTRACTION_ATTENTION_PRODUCTS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORD_KERNELS_CPU_CONTRACTION_ATTENTION_PRODUCTS_INL_H_
#undef TENSORD_KERNELS_CPU_CONTRACTION_ATTENTION_PRODUCTS_INL_H_
#else
#define TENSORD_KERNELS_CPU_CONTRACTION_ATTENTION_PRODUCTS_INL_H_
#endif

#include <algorithm>

#include "hwy/highway.h"
#include "kernels/cpu/contraction/attention_loops.h"

HWY_BEFORE_NAMESPACE();
namespace tensord::cpu::HWY_NAMESPACE::attention {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
inline constexpr int64_t kLanes = HWY_LANES(float);
inline constexpr int64_t kPanel = 2 * kLanes;
static_assert(kWidestKeyPanel % kPanel == 0);

constexpr int64_t WholePanels(int64_t count) { return (count + kPanel - 1) / kPanel * kPanel; }

// The keys times `scale`, as panels [depth, kPanel]. The last key fills up the last panel.
inline void PackKeys(const KeyBlock& block, float scale) {
  const hn::FixedTag<float, 4> d;
  const auto factor = hn::Set(d, scale);
  const int64_t depth = block.depth;
  for (int64_t key = 0; key < WholePanels(block.count); key += 4) {
    const float* from[4];
    HWY_UNROLL(4)
    for (int j = 0; j < 4; ++j) {
      from[j] = block.keys + std::min(key + j, block.count - 1) * block.key_stride;
    }
    float* to = block.packed_keys + (key - key % kPanel) * depth + key % kPanel;
    int64_t i = 0;
    for (; i + 4 <= depth; i += 4, to += 4 * kPanel) {
      const auto load = [&](int j) HWY_ATTR { return hn::Mul(hn::LoadU(d, from[j] + i), factor); };
      const auto even_low = hn::InterleaveLower(d, load(0), load(2));
      const auto even_high = hn::InterleaveUpper(d, load(0), load(2));
      const auto odd_low = hn::InterleaveLower(d, load(1), load(3));
      const auto odd_high = hn::InterleaveUpper(d, load(1), load(3));
      hn::Store(hn::InterleaveLower(d, even_low, odd_low), d, to);
      hn::Store(hn::InterleaveUpper(d, even_low, odd_low), d, to + kPanel);
      hn::Store(hn::InterleaveLower(d, even_high, odd_high), d, to + 2 * kPanel);
      hn::Store(hn::InterleaveUpper(d, even_high, odd_high), d, to + 3 * kPanel);
    }
    for (; i < depth; ++i, to += kPanel) {
      for (int j = 0; j < 4; ++j) to[j] = from[j][i] * scale;
    }
  }
}

// As panels [count, kPanel], the last filled up with zeros.
inline void PackValues(const KeyBlock& block) {
  const Floats d;
  const int64_t count = block.count;
  const int64_t width = block.width;
  for (int64_t key = 0; key < count; ++key) {
    const float* from = block.values + key * block.value_stride;
    float* to = block.packed_values + key * kPanel;
    int64_t j = 0;
    for (; j + kPanel <= width; j += kPanel, to += count * kPanel) {
      hn::Store(hn::LoadU(d, from + j), d, to);
      hn::Store(hn::LoadU(d, from + j + kLanes), d, to + kLanes);
    }
    if (j == width) continue;
    std::fill_n(to, kPanel, 0.0F);
    std::copy(from + j, from + width, to);
  }
}

struct Panels {
  const float* data;
  int64_t stride;
  int64_t columns;
  int64_t depth;
};

// Rows of adjacent elements.
struct Strip {
  const float* x[kStripQueries];
  float* out[kStripQueries];
};

// out = x y, or out += x y. Twelve sums, two vectors of y and one of x fit in sixteen registers.
template <int kRows>
HWY_NOINLINE void MultiplyRows(const Strip& strip, const Panels& y, bool accumulate) {
  const Floats d;
  const int64_t depth = y.depth;
  const float* panel = y.data;
  for (int64_t column = 0; column < y.columns; column += kPanel, panel += y.stride) {
    Vector left[kRows];
    Vector right[kRows];
    const float* x[kRows];
    HWY_UNROLL(6)
    for (int r = 0; r < kRows; ++r) {
      x[r] = strip.x[r];
      left[r] = accumulate ? hn::Load(d, strip.out[r] + column) : hn::Zero(d);
      right[r] = accumulate ? hn::Load(d, strip.out[r] + column + kLanes) : hn::Zero(d);
    }
    const float* from = panel;
    HWY_UNROLL(2)
    for (int64_t i = 0; i < depth; ++i, from += kPanel) {
      const Vector first = hn::Load(d, from);
      const Vector second = hn::Load(d, from + kLanes);
      HWY_UNROLL(6)
      for (int r = 0; r < kRows; ++r) {
        const Vector factor = hn::Set(d, x[r][i]);
        left[r] = hn::MulAdd(factor, first, left[r]);
        right[r] = hn::MulAdd(factor, second, right[r]);
      }
    }
    HWY_UNROLL(6)
    for (int r = 0; r < kRows; ++r) {
      float* to = strip.out[r] + column;
      hn::Store(left[r], d, to);
      hn::Store(right[r], d, to + kLanes);
    }
  }
}

// Fewer than four rows would wait on their own sums, so repeating the last one costs nothing.
inline void Multiply(Strip& strip, int64_t rows, const Panels& y, bool accumulate) {
  for (int64_t r = rows; r < kStripQueries; ++r) {
    strip.x[r] = strip.x[rows - 1];
    strip.out[r] = strip.out[rows - 1];
  }
  if (rows <= 4) return MultiplyRows<4>(strip, y, accumulate);
  MultiplyRows<kStripQueries>(strip, y, accumulate);
}

// The scores of one query, from keys where they lie. It may write three more.
inline void ScoreByDots(const KeyBlock& block, KeyRange range, const float* query, float scale,
                        float* scores) {
  const Floats d;
  const int64_t depth = block.depth;
  const int64_t whole = depth / kLanes * kLanes;
  for (int64_t key = range.begin; key < range.end; key += 4) {
    const float* from[4];
    Vector sums[4];
    HWY_UNROLL(4)
    for (int j = 0; j < 4; ++j) {
      from[j] = block.keys + std::min(key + j, range.end - 1) * block.key_stride;
      sums[j] = hn::Zero(d);
    }
    for (int64_t i = 0; i < whole; i += kLanes) {
      const Vector factor = hn::LoadU(d, query + i);
      HWY_UNROLL(4)
      for (int j = 0; j < 4; ++j) sums[j] = hn::MulAdd(factor, hn::LoadU(d, from[j] + i), sums[j]);
    }
    HWY_UNROLL(4)
    for (int j = 0; j < 4; ++j) scores[key + j] = hn::ReduceSum(d, sums[j]) * scale;
    for (int64_t i = whole; i < depth; ++i) {
      for (int j = 0; j < 4; ++j) scores[key + j] += query[i] * from[j][i] * scale;
    }
  }
}

// Adds weighted values, where they lie, to as many sums from `column` on as make whole groups of
// kVectors. Returns the column after those.
template <int kVectors>
int64_t AddValues(const KeyBlock& block, KeyRange range, const float* weights, int64_t column,
                  float* to) {
  const Floats d;
  const int64_t stride = block.value_stride;
  for (; column + kVectors * kLanes <= block.width; column += kVectors * kLanes) {
    Vector sums[kVectors];
    HWY_UNROLL(8)
    for (int j = 0; j < kVectors; ++j) sums[j] = hn::Load(d, to + column + j * kLanes);
    for (int64_t key = range.begin; key < range.end; ++key) {
      const Vector weight = hn::Set(d, weights[key]);
      const float* from = block.values + key * stride + column;
      HWY_UNROLL(8)
      for (int j = 0; j < kVectors; ++j) {
        sums[j] = hn::MulAdd(weight, hn::LoadU(d, from + j * kLanes), sums[j]);
      }
    }
    HWY_UNROLL(8)
    for (int j = 0; j < kVectors; ++j) hn::Store(sums[j], d, to + column + j * kLanes);
  }
  return column;
}

inline void AddAllValues(const KeyBlock& block, KeyRange range, const float* weights, float* to) {
  int64_t column = AddValues<8>(block, range, weights, 0, to);
  column = AddValues<4>(block, range, weights, column, to);
  column = AddValues<1>(block, range, weights, column, to);
  for (; column < block.width; ++column) {
    for (int64_t key = range.begin; key < range.end; ++key) {
      to[column] += weights[key] * block.values[key * block.value_stride + column];
    }
  }
}

}  // namespace tensord::cpu::HWY_NAMESPACE::attention
HWY_AFTER_NAMESPACE();

#endif  // TENSORD_KERNELS_CPU_CONTRACTION_ATTENTION_PRODUCTS_INL_H_
