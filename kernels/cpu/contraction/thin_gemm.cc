// Each of the three ways reads y once, in runs that are as long as its layout allows.
#include "kernels/cpu/contraction/thin_gemm.h"

#include <algorithm>
#include <array>

#include "kernels/cpu/contraction/block_loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/contraction/thin_gemm.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// After foreach_target.h, which includes this file again for each target.
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tensord::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr int64_t kLanes = HWY_LANES(float);
constexpr int kToSecondCache = 2;  // For __builtin_prefetch.

// kRows by kColumns dot products of `depth` adjacent elements. Columns past the last repeat it.
template <int kRows, int kColumns>
HWY_NOINLINE void DotTile(const float* x, int64_t x_stride, const float* y, int64_t y_stride,
                          int64_t columns, int64_t depth, float* out, int64_t out_stride,
                          bool accumulate) {
  const hn::ScalableTag<float> d;
  hn::Vec<decltype(d)> sums[kRows * kColumns];
  HWY_UNROLL(12)
  for (auto& sum : sums) sum = hn::Zero(d);
  const float* from[kColumns];
  HWY_UNROLL(4)
  for (int c = 0; c < kColumns; ++c) from[c] = y + std::min<int64_t>(c, columns - 1) * y_stride;
  const auto add = [&](const auto& load) HWY_ATTR {
    hn::Vec<decltype(d)> rows[kRows];
    HWY_UNROLL(3)
    for (int r = 0; r < kRows; ++r) rows[r] = load(x + r * x_stride);
    HWY_UNROLL(4)
    for (int c = 0; c < kColumns; ++c) {
      const auto column = load(from[c]);
      HWY_UNROLL(3)
      for (int r = 0; r < kRows; ++r) {
        sums[r * kColumns + c] = hn::MulAdd(rows[r], column, sums[r * kColumns + c]);
      }
    }
  };
  int64_t i = 0;
  for (; i + kLanes <= depth; i += kLanes) {
    add([&](const float* at) HWY_ATTR { return hn::LoadU(d, at + i); });
  }
  if (i < depth) add([&](const float* at) HWY_ATTR { return hn::LoadN(d, at + i, depth - i); });
  float totals[kRows * kColumns];
  HWY_UNROLL(12)
  for (int t = 0; t < kRows * kColumns; ++t) totals[t] = hn::ReduceSum(d, sums[t]);
  for (int r = 0; r < kRows; ++r, out += out_stride) {
    for (int64_t c = 0; c < columns; ++c) {
      out[c] = totals[r * kColumns + c] + (accumulate ? out[c] : 0);
    }
  }
}

// For a thin product whose operands both run along k: nothing is packed.
void MultiplyByDots(const BlockProduct<float>& p) {
  constexpr int64_t kDotDepth = 4096;
  constexpr int kColumns = 4;
  for (int64_t i = 0; i < p.k; i += kDotDepth) {
    for (int64_t j = 0; j < p.n; j += kColumns) {
      for (int64_t row = 0, rows = 0; row < p.m; row += rows) {
        rows = p.m - row == 4 ? 2 : std::min<int64_t>(3, p.m - row);
        const auto tile = rows == 3   ? DotTile<3, kColumns>
                          : rows == 2 ? DotTile<2, kColumns>
                                      : DotTile<1, kColumns>;
        tile(p.x.From(row, i).data, p.x.row_stride, p.y.From(i, j).data, p.y.column_stride,
             std::min<int64_t>(kColumns, p.n - j), std::min(kDotDepth, p.k - i),
             p.out + row * p.out_stride + j, p.out_stride, p.accumulate || i > 0);
      }
    }
  }
}

// Adds kDepth rows of y, each times its factor, to the one row of the output.
template <int kDepth>
HWY_NOINLINE void AddScaledRows(const BlockProduct<float>& part) {
  const hn::ScalableTag<float> d;
  const BlockProduct<float> p = part;
  hn::Vec<decltype(d)> factors[kDepth];
  HWY_UNROLL(8)
  for (int i = 0; i < kDepth; ++i) factors[i] = hn::Set(d, *p.x.From(0, i).data);
  const auto sum_at = [&](int64_t j) HWY_ATTR {
    auto sum = hn::Mul(factors[0], hn::LoadU(d, p.y.data + j));
    HWY_UNROLL(8)
    for (int i = 1; i < kDepth; ++i) {
      sum = hn::MulAdd(factors[i], hn::LoadU(d, p.y.data + i * p.y.row_stride + j), sum);
    }
    return p.accumulate ? hn::Add(sum, hn::LoadU(d, p.out + j)) : sum;
  };
  // The last vector overlaps the one before, and so is worked out before that is written.
  const int64_t last = p.n - kLanes;
  const auto end = sum_at(last);
  for (int64_t j = 0; j < last; j += kLanes) hn::StoreU(sum_at(j), d, p.out + j);
  hn::StoreU(end, d, p.out + last);
}

// For one row, which has no use for a tile.
void MultiplyByScaledRows(const BlockProduct<float>& p) {
  constexpr int kDepth = 8;
  int64_t i = 0;
  for (; i + kDepth <= p.k; i += kDepth) AddScaledRows<kDepth>(p.Part(i, kDepth, 0, p.n));
  for (; i < p.k; ++i) AddScaledRows<1>(p.Part(i, 1, 0, p.n));
}

// A band is a few dozen whole rows of y, taken from left to right in panels of two vectors. The
// first strip of x's rows copies each panel for the others, and all of them fetch one that comes
// later.
constexpr int64_t kPanel = 2 * kLanes;
constexpr int64_t kStripRows = 6;
constexpr int64_t kUnrolled = 6;
constexpr int64_t kMostBandRows = 96;
constexpr int64_t kLineFloats = 16;
constexpr int64_t kColumnsAhead = 64;

// The panel that a band's strips have got to.
struct Band {
  int64_t depth;  // A multiple of kUnrolled.
  const float* y;
  int64_t y_stride;
  float* copy;
  const float* ahead;
  int64_t fetched;  // Rows of `ahead`.
  int64_t share;    // Of those, for each turn of the loop.
};

// sums [kRows, kPanel] += x [kRows, depth], whose stride is kMostBandRows, times the panel.
template <int kRows, bool kCopies>
HWY_NOINLINE void AddStrip(const float* x, Band& band, float* sums) {
  const hn::ScalableTag<float> d;
  hn::Vec<decltype(d)> left[kRows];
  hn::Vec<decltype(d)> right[kRows];
  HWY_UNROLL(6)
  for (int r = 0; r < kRows; ++r) left[r] = right[r] = hn::Zero(d);
  const Band b = band;
  const float* y = kCopies ? b.y : b.copy;
  [[maybe_unused]] float* copy = b.copy;
  int64_t fetched = b.fetched;
  for (const float* end = x + b.depth; x != end;) {
    for (const int64_t last = std::min(fetched + b.share, b.depth); fetched < last; ++fetched) {
      for (int64_t j = 0; j < kPanel; j += kLineFloats) {
        __builtin_prefetch(b.ahead + fetched * b.y_stride + j, 0, kToSecondCache);
      }
    }
    HWY_UNROLL(6)
    for (int i = 0; i < kUnrolled; ++i, ++x, y += kCopies ? b.y_stride : kPanel) {
      const auto first = hn::LoadU(d, y);
      const auto second = hn::LoadU(d, y + kLanes);
      if constexpr (kCopies) {
        hn::Store(first, d, copy);
        hn::Store(second, d, copy + kLanes);
        copy += kPanel;
      }
      HWY_UNROLL(6)
      for (int r = 0; r < kRows; ++r) {
        const auto factor = hn::Set(d, x[r * kMostBandRows]);
        left[r] = hn::MulAdd(factor, first, left[r]);
        right[r] = hn::MulAdd(factor, second, right[r]);
      }
    }
  }
  band.fetched = fetched;
  HWY_UNROLL(6)
  for (int r = 0; r < kRows; ++r, sums += kPanel) {
    hn::Store(hn::Add(left[r], hn::Load(d, sums)), d, sums);
    hn::Store(hn::Add(right[r], hn::Load(d, sums + kLanes)), d, sums + kLanes);
  }
}

// By rows, less two.
template <bool kCopies>
constexpr std::array kAddStrip = {AddStrip<2, kCopies>, AddStrip<3, kCopies>, AddStrip<4, kCopies>,
                                  AddStrip<5, kCopies>, AddStrip<6, kCopies>};

// The sums stay in the scratch memory, panel after panel, until the last band: the rows of out
// often fall into the same sets of the cache as each other and as those of y.
class BandedProduct {
 public:
  // It has 2 to kThinRows rows, and no more columns than MostColumns.
  BandedProduct(const BlockProduct<float>& p, float* scratch)
      : p_(p),
        strips_((p.m + kStripRows - 1) / kStripRows),
        copy_(scratch),
        x_(copy_ + kMostBandRows * kPanel),
        sums_(scratch + kOperandFloats) {
    for (int64_t strip = 0; strip < strips_; ++strip) rows_[strip] = (p.m + strip) / strips_;
  }

  static int64_t MostColumns(int64_t m) {
    return (int64_t{kGemmScratchBytes / sizeof(float)} - kOperandFloats) / m / kPanel * kPanel;
  }

  void Run() const {
    std::fill_n(sums_, (p_.n + kPanel - 1) / kPanel * kPanel * p_.m, 0.0F);
    // A deep band adds to the sums less often. But memory, which limits a few rows, gives a shallow
    // one faster, and rows that lie a multiple of 4 KiB apart share a few sets of the second cache.
    const bool is_shallow = p_.m <= 8 || p_.y.row_stride % 1024 == 0;
    const int64_t most = is_shallow ? kMostBandRows / 4 : kMostBandRows;
    for (int64_t i = 0, depth = 0; i < p_.k; i += depth) {
      depth = std::min(most, p_.k - i);
      if (depth > kUnrolled) depth -= depth % kUnrolled;
      AddBand(i, depth);
    }
    const hn::ScalableTag<float> d;
    const BlockProduct<float> p = p_;
    for (int64_t r = 0; r < p.m; ++r) {
      const float* row = sums_ + r * kPanel;
      float* to = p.out + r * p.out_stride;
      const auto sum = [&](int64_t j) HWY_ATTR {
        return hn::Load(d, row + (j & -kPanel) * p.m + (j & (kPanel - 1)));
      };
      int64_t j = 0;
      for (; j + kLanes <= p.n; j += kLanes) {
        hn::StoreU(p.accumulate ? hn::Add(sum(j), hn::LoadU(d, to + j)) : sum(j), d, to + j);
      }
      if (j == p.n) continue;
      hn::StoreN(p.accumulate ? hn::Add(sum(j), hn::LoadN(d, to + j, p.n - j)) : sum(j), d, to + j,
                 p.n - j);
    }
  }

 private:
  static constexpr int64_t kOperandFloats = kMostBandRows * (kPanel + kThinRows);

  // A band that is too shallow, and a panel that is too narrow, are filled up with zeros.
  void AddBand(int64_t first, int64_t depth) const {
    const int64_t filled = std::max(depth, kUnrolled);
    BestBlockLoops().copy(p_.x.From(0, first), {x_, kMostBandRows, p_.m, depth});
    for (int64_t r = 0; r < p_.m && depth < filled; ++r) {
      std::fill_n(x_ + r * kMostBandRows + depth, filled - depth, 0.0F);
    }
    const int64_t next = first + 2 * depth <= p_.k ? first + depth : first;
    Band band = {.depth = filled,
                 .y_stride = p_.y.row_stride,
                 .copy = copy_,
                 .share = (kUnrolled + strips_ - 1) / strips_};
    for (int64_t j = 0; j < p_.n; j += kPanel) {
      band.y = p_.y.From(first, j).data;
      const int64_t later = j + kColumnsAhead;
      band.ahead = later < p_.n ? band.y + kColumnsAhead : p_.y.From(next, later % p_.n).data;
      band.fetched = 0;
      const bool is_whole = depth == filled && j + kPanel <= p_.n;
      if (!is_whole) CopyPart(band, depth, p_.n - j);
      for (int64_t strip = 0, row = 0; strip < strips_; row += rows_[strip++]) {
        const auto& add = strip == 0 && is_whole ? kAddStrip<true> : kAddStrip<false>;
        add[rows_[strip] - 2](x_ + row * kMostBandRows, band, sums_ + j * p_.m + row * kPanel);
      }
    }
  }

  static void CopyPart(const Band& band, int64_t depth, int64_t columns) {
    const hn::ScalableTag<float> d;
    for (int64_t i = 0; i < band.depth; ++i) {
      for (int64_t j = 0; j < kPanel; j += kLanes) {
        const bool exists = i < depth && j < columns;
        hn::Store(exists ? hn::LoadN(d, band.y + i * band.y_stride + j, columns - j) : hn::Zero(d),
                  d, band.copy + i * kPanel + j);
      }
    }
  }

  const BlockProduct<float> p_;
  const int64_t strips_;
  // Of about one height, since a low strip waits on its own sums.
  std::array<int64_t, kThinRows / kStripRows> rows_;
  float* const copy_;
  float* const x_;
  float* const sums_;
};

void MultiplyInBands(const BlockProduct<float>& p, float* scratch) {
  const int64_t most = BandedProduct::MostColumns(p.m);
  const int64_t parts = (p.n + most - 1) / most;
  const int64_t width = (p.n + parts * kPanel - 1) / (parts * kPanel) * kPanel;
  for (int64_t j = 0; j < p.n; j += width) BandedProduct(p.Part(0, p.k, j, width), scratch).Run();
}

bool MultiplyIfThin(const BlockProduct<float>& p, float* scratch) {
  // Adding up a vector's lanes costs about as much as 32 more elements of k.
  const bool suits_dots = p.m <= 3 || p.n <= 4 || (p.m <= 24 && p.k >= 16 * p.m);
  if (suits_dots && p.x.column_stride == 1 && p.y.row_stride == 1 && p.k >= kLanes) {
    MultiplyByDots(p);
    return true;
  }
  if (p.m > kThinRows || p.y.column_stride != 1 || p.n < 64) return false;
  if (p.m == 1) {
    MultiplyByScaledRows(p);
    return true;
  }
  // A small y, or one of short rows, is quick to read down its columns.
  if (p.y.row_stride <= 256 || p.k < kMostBandRows || p.k * p.y.row_stride < (1 << 18))
    return false;
  MultiplyInBands(p, scratch);
  return true;
}

}  // namespace
}  // namespace tensord::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensord::cpu {

HWY_EXPORT(MultiplyIfThin);

bool ThinGemm(const BlockProduct<float>& product, std::byte* scratch) {
  return HWY_DYNAMIC_DISPATCH(MultiplyIfThin)(product, reinterpret_cast<float*>(scratch));
}

}  // namespace tensord::cpu
#endif
