#include <algorithm>

#include "kernels/cpu/rows/row_loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/rows/nearest_loops.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// After foreach_target.h, which includes this file again for each target.
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tensord::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

enum class Term : uint8_t { kProduct, kDistance, kSquare };

// A distance comes from differences, which stay accurate where vectors share a large offset.
template <Term kTerm, class V>
HWY_INLINE V AddTerm(V total, V row, V query) {
  if constexpr (kTerm == Term::kDistance) {
    const V difference = hn::Sub(row, query);
    return hn::NegMulAdd(difference, difference, total);
  } else {
    return hn::MulAdd(row, kTerm == Term::kSquare ? row : query, total);
  }
}

template <Term kTerm, typename Real>
HWY_INLINE void AddMerits(double* totals, const RowTile<Real>& tile, const Real* query) {
  constexpr int kRows = 4;
  const hn::ScalableTag<Real> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  // A row from each quarter of the tile, while the same place of the next tile is fetched.
  const int64_t quarter = (tile.rows + kRows - 1) / kRows;
  const int64_t ahead = tile.rows * tile.stride * int64_t{sizeof(Real)};
  for (int64_t first = 0; first < quarter; ++first) {
    std::array<const Real*, kRows> rows;
    std::array<hn::Vec<decltype(d)>, kRows> sums;
#pragma GCC unroll 4
    for (int r = 0; r < kRows; ++r) {
      rows[r] = tile.data + std::min(first + r * quarter, tile.rows - 1) * tile.stride;
      sums[r] = hn::Zero(d);
    }
    int64_t i = 0;
    for (; i + lanes <= tile.columns; i += lanes) {
      const auto q = hn::LoadU(d, query + i);
#pragma GCC unroll 4
      for (int r = 0; r < kRows; ++r) {
        sums[r] = AddTerm<kTerm>(sums[r], hn::LoadU(d, rows[r] + i), q);
        Prefetch(reinterpret_cast<const std::byte*>(rows[r] + i), ahead);
      }
    }
    if (const auto rest = static_cast<size_t>(tile.columns - i); rest != 0) {
      const auto q = hn::LoadN(d, query + i, rest);
#pragma GCC unroll 4
      for (int r = 0; r < kRows; ++r) {
        sums[r] = AddTerm<kTerm>(sums[r], hn::LoadN(d, rows[r] + i, rest), q);
      }
    }
#pragma GCC unroll 4
    for (int r = 0; r < kRows; ++r) {
      const int64_t row = first + r * quarter;
      if (row < tile.rows) totals[row] += hn::ReduceSum(d, sums[r]);
    }
  }
}

template <typename Real>
void Merits(double* totals, const RowTile<Real>& tile, const Real* query, bool distance) {
  if (query == nullptr) return AddMerits<Term::kSquare>(totals, tile, tile.data);
  if (distance) return AddMerits<Term::kDistance>(totals, tile, query);
  AddMerits<Term::kProduct>(totals, tile, query);
}

using Floats = hn::CappedTag<float, QueryPanel::kMostLanes / 2>;

// Six rows by two vectors of queries fill sixteen registers, and the table needs no packing.
template <Term kTerm>
HWY_INLINE uint64_t PanelMerits(float* merits, uint32_t* hits, const RowTile<float>& tile,
                                const float* row_factors, const QueryPanel& panel) {
  constexpr int kRows = 6;
  static_assert(RowTile<float>::kMostRows % kRows == 0);
  const Floats d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  uint64_t contenders = 0;
  for (int64_t first = 0; first < tile.rows; first += kRows) {
    std::array<const float*, kRows> rows;
    std::array<hn::Vec<Floats>, kRows> left;
    std::array<hn::Vec<Floats>, kRows> right;
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
      rows[r] = tile.data + std::min(first + r, tile.rows - 1) * tile.stride;
      left[r] = right[r] = hn::Zero(d);
    }
    const float* queries = panel.data;
    for (int64_t i = 0; i < tile.columns; ++i, queries += 2 * lanes) {
      const auto left_queries = hn::LoadU(d, queries);
      const auto right_queries = hn::LoadU(d, queries + lanes);
#pragma GCC unroll 6
      for (int r = 0; r < kRows; ++r) {
        const auto x = hn::Set(d, rows[r][i]);
        left[r] = AddTerm<kTerm>(left[r], x, left_queries);
        right[r] = AddTerm<kTerm>(right[r], x, right_queries);
      }
    }
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
      const auto factor = hn::Set(d, row_factors[first + r]);
      const auto a = hn::Mul(hn::Mul(left[r], factor), hn::LoadU(d, panel.factors));
      const auto b = hn::Mul(hn::Mul(right[r], factor), hn::LoadU(d, panel.factors + lanes));
      hn::StoreU(a, d, merits + (first + r) * 2 * lanes);
      hn::StoreU(b, d, merits + (first + r) * 2 * lanes + lanes);
      const auto reach = [&](hn::Vec<Floats> merit, int64_t lane) HWY_ATTR {
        return hn::BitsFromMask(d, hn::Not(hn::Lt(merit, hn::LoadU(d, panel.bars + lane)))) << lane;
      };
      const auto both = static_cast<uint32_t>(reach(a, 0) | reach(b, lanes));
      hits[first + r] = both;
      contenders |= uint64_t{both != 0} << (first + r);
    }
  }
  return contenders & ((uint64_t{1} << tile.rows) - 1);
}

uint64_t Panel(float* merits, uint32_t* hits, const RowTile<float>& tile, const float* row_factors,
               const QueryPanel& panel, bool distance) {
  return distance ? PanelMerits<Term::kDistance>(merits, hits, tile, row_factors, panel)
                  : PanelMerits<Term::kProduct>(merits, hits, tile, row_factors, panel);
}

const NearestLoops* Table() {
  static const NearestLoops kLoops = {.float32 = Merits<float>,
                                      .float64 = Merits<double>,
                                      .panel_lanes = 2 * static_cast<int64_t>(hn::Lanes(Floats())),
                                      .panel = Panel};
  return &kLoops;
}

}  // namespace
}  // namespace tensord::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensord::cpu {

HWY_EXPORT(Table);
const NearestLoops& BestNearestLoops() { return *HWY_DYNAMIC_DISPATCH(Table)(); }

}  // namespace tensord::cpu
#endif
