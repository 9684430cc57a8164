// x is never copied: a tile of a few rows by two vectors takes its elements one by one. y is read
// in panels two vectors wide, which are packed first if enough rows share them to pay for it.
#include "kernels/cpu/contraction/gemm.h"

#include <algorithm>
#include <type_traits>

#include "kernels/cpu/contraction/thin_gemm.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/contraction/gemm.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// After foreach_target.h, which includes this file again for each target.
#include "hwy/cache_control.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tensord::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <typename T>
constexpr int64_t kLanes = HWY_LANES(T);
template <typename T>
constexpr int64_t kPanel = 2 * kLanes<T>;
// Twelve sums, two vectors of y and one of x fit in sixteen registers.
constexpr int64_t kTileRows = 6;
// A packed block of y fills the scratch memory, and stays in the second cache.
constexpr int64_t kDepth = 256;
template <typename T>
constexpr int64_t kWidth = kGemmScratchBytes / sizeof(T) / kDepth;

template <typename T>
struct Panels {
  const T* data;
  int64_t row_stride;
  int64_t panel_stride;
  int64_t count;
  // If not null, the first kTileRows rows pack the panels here as they read them, which costs them
  // next to nothing, and the other rows read that copy.
  T* packed = nullptr;
};

// kRows rows of x times whole panels.
template <typename T, int kRows, bool kPacks = false>
HWY_NOINLINE void MultiplyStrip(const Matrix<T>& x, const Panels<T>& y, int64_t depth, T* out,
                                int64_t out_stride, bool accumulate) {
  const hn::ScalableTag<T> d;
  const int64_t x_row = x.row_stride;
  const int64_t x_column = x.column_stride;
  const int64_t y_row = y.row_stride;
  [[maybe_unused]] T* packed = y.packed;
  for (int64_t panel = 0; panel < y.count; ++panel, out += kPanel<T>) {
    hn::Vec<decltype(d)> left[kRows];
    hn::Vec<decltype(d)> right[kRows];
    HWY_UNROLL(6)
    for (int r = 0; r < kRows; ++r) left[r] = right[r] = hn::Zero(d);
    // A shallow tile would otherwise wait for the lines that it writes.
    HWY_UNROLL(6)
    for (int r = 0; r < kRows; ++r) hwy::Prefetch(out + r * out_stride + kPanel<T> - 1);
    const T* from_x = x.data;
    const T* from_y = y.data + panel * y.panel_stride;
    HWY_UNROLL(2)
    for (int64_t i = 0; i < depth; ++i, from_x += x_column, from_y += y_row) {
      const auto first = hn::LoadU(d, from_y);
      const auto second = hn::LoadU(d, from_y + kLanes<T>);
      if constexpr (kPacks) {
        hwy::Prefetch(from_y + kPanel<T>);
        hn::Store(first, d, packed);
        hn::Store(second, d, packed + kLanes<T>);
        packed += kPanel<T>;
      }
      HWY_UNROLL(6)
      for (int r = 0; r < kRows; ++r) {
        const auto factor = hn::Set(d, from_x[r * x_row]);
        left[r] = hn::MulAdd(factor, first, left[r]);
        right[r] = hn::MulAdd(factor, second, right[r]);
      }
    }
    HWY_UNROLL(6)
    for (int r = 0; r < kRows; ++r) {
      T* to = out + r * out_stride;
      if (accumulate) {
        left[r] = hn::Add(left[r], hn::LoadU(d, to));
        right[r] = hn::Add(right[r], hn::LoadU(d, to + kLanes<T>));
      }
      hn::StoreU(left[r], d, to);
      hn::StoreU(right[r], d, to + kLanes<T>);
    }
  }
}

template <typename T>
void MultiplyRows(int64_t rows, const Matrix<T>& x, const Panels<T>& y, int64_t depth, T* out,
                  int64_t out_stride, bool accumulate) {
  if constexpr (std::is_same_v<T, float>) {
    if (y.packed != nullptr) {
      return MultiplyStrip<T, 6, true>(x, y, depth, out, out_stride, accumulate);
    }
    if (rows == 5) return MultiplyStrip<T, 5>(x, y, depth, out, out_stride, accumulate);
    if (rows == 4) return MultiplyStrip<T, 4>(x, y, depth, out, out_stride, accumulate);
    if (rows == 3) return MultiplyStrip<T, 3>(x, y, depth, out, out_stride, accumulate);
    if (rows == 2) return MultiplyStrip<T, 2>(x, y, depth, out, out_stride, accumulate);
  }
  if (rows == 6) return MultiplyStrip<T, 6>(x, y, depth, out, out_stride, accumulate);
  for (int64_t r = 0; r < rows; ++r) {
    MultiplyStrip<T, 1>(x.From(r, 0), y, depth, out + r * out_stride, out_stride, accumulate);
  }
}

// Rows of x times a panel of which only `columns` count.
template <typename T>
void MultiplyEdge(const BlockProduct<T>& p, const Matrix<T>& x, const T* panel, int64_t rows,
                  T* out, int64_t columns) {
  const hn::ScalableTag<T> d;
  HWY_ALIGN T tile[kTileRows * kPanel<T>];
  MultiplyRows<T>(rows, x, {panel, kPanel<T>, 0, 1}, p.k, tile, kPanel<T>, false);
  for (int64_t r = 0; r < rows; ++r) {
    const T* from = tile + r * kPanel<T>;
    T* to = out + r * p.out_stride;
    int64_t j = 0;
    if (columns >= kLanes<T>) {
      const auto sums = hn::Load(d, from);
      hn::StoreU(p.accumulate ? hn::Add(sums, hn::LoadU(d, to)) : sums, d, to);
      j += kLanes<T>;
    }
    for (; j < columns; ++j) to[j] = p.accumulate ? to[j] + from[j] : from[j];
  }
}

// All of `p`, whose y is given as whole panels and then, for the columns that are left, `last`.
template <typename T>
void MultiplyPanels(const BlockProduct<T>& p, Panels<T> whole, const T* last) {
  const int64_t done = whole.count * kPanel<T>;
  for (int64_t row = 0, rows = 0; row < p.m; row += rows) {
    // A tile of fewer than four rows waits on its own sums.
    const int64_t left = p.m - row;
    const bool halves =
        std::is_same_v<T, float> && left > kTileRows && left <= 10 && whole.packed == nullptr;
    rows = halves ? (left + 1) / 2 : std::min(kTileRows, left);
    const Matrix<T> x = p.x.From(row, 0);
    T* out = p.out + row * p.out_stride;
    MultiplyRows(rows, x, whole, p.k, out, p.out_stride, p.accumulate);
    if (whole.packed != nullptr) whole = {whole.packed, kPanel<T>, p.k * kPanel<T>, whole.count};
    if (done < p.n) MultiplyEdge(p, x, last, rows, out + done, p.n - done);
    if (p.finish != nullptr) (*p.finish)(out, rows, p.n);
  }
}

// Four columns of y, whose elements are adjacent, into a panel.
HWY_INLINE void PackFourColumns(const float* from, int64_t stride, int64_t depth, float* to) {
  const hn::FixedTag<float, 4> d;
  const hn::FixedTag<uint64_t, 2> pairs;
  int64_t i = 0;
  for (; i + 4 <= depth; i += 4) {
    const auto a = hn::LoadU(d, from + i);
    const auto b = hn::LoadU(d, from + stride + i);
    const auto c = hn::LoadU(d, from + 2 * stride + i);
    const auto e = hn::LoadU(d, from + 3 * stride + i);
    const auto ab_low = hn::BitCast(pairs, hn::InterleaveLower(d, a, b));
    const auto ab_high = hn::BitCast(pairs, hn::InterleaveUpper(d, a, b));
    const auto ce_low = hn::BitCast(pairs, hn::InterleaveLower(d, c, e));
    const auto ce_high = hn::BitCast(pairs, hn::InterleaveUpper(d, c, e));
    float* row = to + i * kPanel<float>;
    hn::Store(hn::BitCast(d, hn::InterleaveLower(pairs, ab_low, ce_low)), d, row);
    hn::Store(hn::BitCast(d, hn::InterleaveUpper(pairs, ab_low, ce_low)), d, row + kPanel<float>);
    row += 2 * kPanel<float>;
    hn::Store(hn::BitCast(d, hn::InterleaveLower(pairs, ab_high, ce_high)), d, row);
    hn::Store(hn::BitCast(d, hn::InterleaveUpper(pairs, ab_high, ce_high)), d, row + kPanel<float>);
  }
  for (; i < depth; ++i) {
    for (int j = 0; j < 4; ++j) to[i * kPanel<float> + j] = from[j * stride + i];
  }
}

// y [depth, width] as panels [depth, kPanel], the last filled up with zeros.
template <typename T>
HWY_NOINLINE void Pack(const Matrix<T>& y, int64_t depth, int64_t width, T* to) {
  const hn::ScalableTag<T> d;
  const int64_t whole = width / kPanel<T> * kPanel<T>;
  if (y.column_stride == 1) {
    for (int64_t i = 0; i < depth; ++i) {
      const T* from = y.data + i * y.row_stride;
      // Each row is too short for the processor to see the next one coming.
      const T* ahead = y.data + std::min(i + 8, depth - 1) * y.row_stride;
      T* row = to + i * kPanel<T>;
      for (int64_t j = 0; j < whole; j += kPanel<T>, row += depth * kPanel<T>) {
        hwy::Prefetch(ahead + j);
        hn::Store(hn::LoadU(d, from + j), d, row);
        hn::Store(hn::LoadU(d, from + j + kLanes<T>), d, row + kLanes<T>);
      }
      if (whole == width) continue;
      const int64_t first = std::min(kLanes<T>, width - whole);
      hn::Store(hn::LoadN(d, from + whole, first), d, row);
      hn::Store(hn::LoadN(d, from + whole + first, width - whole - first), d, row + kLanes<T>);
    }
    return;
  }
  if (whole != width) std::fill_n(to + whole * depth, depth * kPanel<T>, T{0});
  const auto place = [&](int64_t j) { return to + (j - j % kPanel<T>)*depth + j % kPanel<T>; };
  int64_t j = 0;
  if constexpr (std::is_same_v<T, float>) {
    for (; y.row_stride == 1 && j + 4 <= width; j += 4) {
      PackFourColumns(y.From(0, j).data, y.column_stride, depth, place(j));
    }
  }
  for (; j < width; ++j) {
    T* column = place(j);
    for (int64_t i = 0; i < depth; ++i) column[i * kPanel<T>] = *y.From(i, j).data;
  }
}

// Reads y where it lies, `depth` rows at a time.
template <typename T>
void MultiplyInPlace(const BlockProduct<T>& p, int64_t depth, T* scratch) {
  const int64_t panels = p.n / kPanel<T>;
  const int64_t done = panels * kPanel<T>;
  for (int64_t i = 0; i < p.k; i += depth) {
    const BlockProduct<T> part = p.Part(i, depth, 0, p.n);
    if (done < p.n) Pack(part.y.From(0, done), part.k, p.n - done, scratch);
    MultiplyPanels(part, {part.y.data, p.y.row_stride, kPanel<T>, panels}, scratch);
  }
}

template <typename T>
void Multiply(const BlockProduct<T>& p, T* scratch) {
  // Reading down y's columns is quick only if it is likely to be in a cache, and in many of its
  // sets.
  const bool packs_on_the_way = std::is_same_v<T, float> && p.y.column_stride == 1 && p.m > 8 &&
                                p.y.row_stride <= (1 << 20) / p.k &&
                                (p.y.row_stride < 1024 || p.y.row_stride % 512 != 0);
  if (p.y.column_stride == 1) {
    if (p.y.row_stride <= kWidth<T> + kPanel<T>) return MultiplyInPlace(p, kDepth, scratch);
    // Memory is what limits these, and it gives a few long rows at a time best.
    if (p.m <= 3 * kTileRows && !packs_on_the_way) return MultiplyInPlace(p, 8, scratch);
  }
  // Blocks of about one size, since a shallow one spends its time on the sums in memory.
  const int64_t blocks = (p.k + kDepth - 1) / kDepth;
  const int64_t depth = (p.k + blocks - 1) / blocks;
  for (int64_t j = 0; j < p.n; j += kWidth<T>) {
    for (int64_t i = 0; i < p.k; i += depth) {
      const BlockProduct<T> part = p.Part(i, depth, j, kWidth<T>);
      const int64_t panels = part.n / kPanel<T>;
      const int64_t panel_stride = part.k * kPanel<T>;
      const int64_t done = panels * kPanel<T>;
      T* last = scratch + panels * panel_stride;
      if (packs_on_the_way) {
        if (done < part.n) Pack(part.y.From(0, done), part.k, part.n - done, last);
        MultiplyPanels(part, {part.y.data, p.y.row_stride, kPanel<T>, panels, scratch}, last);
      } else {
        Pack(part.y, part.k, part.n, scratch);
        MultiplyPanels(part, {scratch, kPanel<T>, panel_stride, panels}, last);
      }
    }
  }
}

void GemmFloat32(const BlockProduct<float>& p, float* scratch) { Multiply(p, scratch); }
void GemmFloat64(const BlockProduct<double>& p, double* scratch) { Multiply(p, scratch); }
void GemmUInt32(const BlockProduct<uint32_t>& p, uint32_t* scratch) { Multiply(p, scratch); }

}  // namespace
}  // namespace tensord::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensord::cpu {

HWY_EXPORT(GemmFloat32);
HWY_EXPORT(GemmFloat64);
HWY_EXPORT(GemmUInt32);

void Gemm(const BlockProduct<float>& product, std::byte* scratch) {
  const BlockProduct<float>& p = product;
  if (p.n == 1 && p.m > 1 && p.out_stride == 1 &&
      (p.x.row_stride == 1 || (p.x.column_stride == 1 && p.y.row_stride == 1))) {
    // A column of results is a row of the transposed product.
    Gemm({1, p.m, p.k, p.y.Transposed(), p.x.Transposed(), p.out, p.m, p.accumulate}, scratch);
  } else if (!ThinGemm(p, scratch)) {
    return HWY_DYNAMIC_DISPATCH(GemmFloat32)(p, reinterpret_cast<float*>(scratch));
  }
  if (p.finish != nullptr) (*p.finish)(p.out, p.m, p.n);
}

void Gemm(const BlockProduct<double>& product, std::byte* scratch) {
  HWY_DYNAMIC_DISPATCH(GemmFloat64)(product, reinterpret_cast<double*>(scratch));
}

void Gemm(const BlockProduct<uint32_t>& product, std::byte* scratch) {
  HWY_DYNAMIC_DISPATCH(GemmUInt32)(product, reinterpret_cast<uint32_t*>(scratch));
}

// Few processors multiply vectors of these faster than one by one.
void Gemm(const BlockProduct<uint64_t>& product, std::byte* /*scratch*/) {
  for (int64_t row = 0; row < product.m; ++row) {
    uint64_t* out = product.out + row * product.out_stride;
    if (!product.accumulate) std::fill_n(out, product.n, 0);
    for (int64_t i = 0; i < product.k; ++i) {
      const uint64_t factor = *product.x.From(row, i).data;
      const Matrix<uint64_t> y = product.y.From(i, 0);
      for (int64_t j = 0; j < product.n; ++j) out[j] += factor * y.data[j * y.column_stride];
    }
    if (product.finish != nullptr) (*product.finish)(out, 1, product.n);
  }
}

}  // namespace tensord::cpu
#endif
