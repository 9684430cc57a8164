// The loops that reduce the rows of a bag. Each column is reduced in the order of the ids, so the
// width of the vectors has no effect on the result.
#include <algorithm>

#include "kernels/cpu/loops.h"
#include "kernels/graph/primitives/rows.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/rows/bag_loops.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// After foreach_target.h, which includes this file again for each target.
#include "hwy/highway.h"
#include "kernels/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensord::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kLine = 64;
// In ids: one pass reads only a few lines of each row.
constexpr int64_t kAhead = 24;
constexpr int64_t kWideColumns = 256;

enum class Kind : uint8_t { kPlainSum, kSum, kMax };

// For kMax, `weight` holds the bits to flip.
template <Kind kKind, class V>
HWY_INLINE V Combine(V total, V row, V weight) {
  if constexpr (kKind == Kind::kMax) row = hn::Xor(row, weight);
  if constexpr (kKind == Kind::kPlainSum) {
    return hn::Add(total, row);
  } else if constexpr (kKind == Kind::kSum) {
    return hn::Add(total, hn::Mul(row, weight));
  } else if constexpr (hwy::IsFloat<hn::TFromV<V>>()) {
    return hn::IfThenElse(hn::Or(hn::Gt(row, total), hn::IsNaN(row)), row, total);
  } else {
    return hn::Max(total, row);
  }
}

// Reduces kVectors vectors of columns, from `column` on, in registers.
template <typename T, Kind kKind, int kVectors, class D>
HWY_INLINE int64_t ReduceColumns(D d, Accumulator<T>* to, const BagColumns& bag, int64_t column,
                                 int64_t begin, int64_t end) {
  using Sum = Accumulator<T>;
  Lookup lookup = bag.lookup;
  lookup.table += column * int64_t{sizeof(T)};
  if constexpr (kKind == Kind::kPlainSum) lookup.ids.wide = true;
  const int64_t lanes = LaneCount(d);
  const int64_t vector_bytes = lanes * int64_t{sizeof(T)};
  const auto* weights = kKind == Kind::kSum ? static_cast<const T*>(bag.weights) : nullptr;

  std::array<hn::Vec<D>, kVectors> totals;
#pragma GCC unroll 8
  for (auto& total : totals) {
    total = hn::Set(d, kKind == Kind::kMax ? kLowestAccumulator<Sum> : Sum{0});
  }
  auto weight = hn::Set(d, kKind != Kind::kMax ? Sum{1} : bag.reversed ? Reversed(Sum{0}) : Sum{0});
  int64_t rows = end - begin;
  const int64_t fetch_end = lookup.ids.count - kAhead;
  const bool straddles =
      (reinterpret_cast<uintptr_t>(lookup.table) | lookup.row_bytes) % kLine != 0;
  for (int64_t i = begin; i < end; ++i) {
    // Rows lie far apart in a large table, so fetch ahead, across the bag's end too.
    if (HWY_LIKELY(i < fetch_end)) {
      const std::byte* next = lookup.Row(lookup.ids[i + kAhead]);
#pragma GCC unroll 8
      for (int64_t at = 0; at < kVectors * vector_bytes; at += kLine) Prefetch(next, at);
      if (straddles) Prefetch(next, kVectors * vector_bytes - 1);
    }
    const int64_t id = lookup.ids[i];
    if (HWY_UNLIKELY(!lookup.IsRow(id))) {
      if (!bag.lookup.IsPadding(id)) return -1;
      --rows;
      continue;
    }
    if (weights != nullptr) weight = hn::Set(d, ConvertElement<Sum>(weights[i]));
    const auto* row = reinterpret_cast<const T*>(lookup.Row(id));
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      totals[v] = Combine<kKind>(totals[v], LoadAs<Sum>(d, row + v * lanes), weight);
    }
  }
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) hn::StoreU(totals[v], d, to + column + v * lanes);
  return rows;
}

// One row of a bag on its way through SumWideRows.
template <typename T>
struct WideRow {
  const T* row;
  Accumulator<T> weight;
  const std::byte* ahead;  // The row to fetch meanwhile.
};

// Adds kRows rows to the totals of all columns. The last vector steps back to end with the row, so
// its total is kept apart.
template <typename T, Kind kKind, int kRows, class D>
HWY_INLINE void AddWideRows(D d, const WideRow<T>* given, int64_t columns, Accumulator<T>* totals,
                            hn::Vec<D>& last) {
  using Sum = Accumulator<T>;
  constexpr int64_t kPerLine = kLine / sizeof(T);
  std::array<WideRow<T>, kRows> rows;
#pragma GCC unroll 4
  for (int r = 0; r < kRows; ++r) rows[r] = {given[r].row, given[r].weight, given[r].ahead};
  const auto add = [&](hn::Vec<D> total, int64_t column) HWY_ATTR {
#pragma GCC unroll 4
    for (const WideRow<T>& row : rows) {
      total = Combine<kKind>(total, LoadAs<Sum>(d, row.row + column), hn::Set(d, row.weight));
    }
    return total;
  };
  const auto fetch = [&](int64_t at) HWY_ATTR __attribute__((always_inline)) {
#pragma GCC unroll 4
    for (const WideRow<T>& row : rows) Prefetch(row.ahead, at);
  };
  const int64_t lanes = LaneCount(d);
  int64_t column = 0;
  for (; column + kPerLine <= columns; column += kPerLine) {
    fetch(column * int64_t{sizeof(T)});
#pragma GCC unroll 2
    for (int64_t i = 0; i < kPerLine; i += lanes) {
      hn::StoreU(add(hn::LoadU(d, totals + column + i), column + i), d, totals + column + i);
    }
  }
  fetch(columns * int64_t{sizeof(T)} - 1);
  for (; column + lanes <= columns; column += lanes) {
    hn::StoreU(add(hn::LoadU(d, totals + column), column), d, totals + column);
  }
  if (column != columns) last = add(last, columns - lanes);
}

// For rows too wide for the registers. Memory gives a row faster from end to end than in passes.
template <typename T, Kind kKind>
HWY_NOINLINE int64_t SumWideRows(Accumulator<T>* totals, const BagColumns& bag, int64_t begin,
                                 int64_t end) {
  using Sum = Accumulator<T>;
  constexpr int kRows = 4;
  constexpr int64_t kAheadBytes = 12 << 10;
  const hn::ScalableTag<Sum> d;
  const Lookup lookup = bag.lookup;
  const int64_t columns = bag.columns;
  const int64_t ahead =
      std::clamp<int64_t>(kAheadBytes / (columns * int64_t{sizeof(T)}), kRows, kAhead);
  const auto* weights = kKind == Kind::kSum ? static_cast<const T*>(bag.weights) : nullptr;
  std::fill_n(totals, columns, Sum{0});
  auto last = hn::Zero(d);
  std::array<WideRow<T>, kRows> rows;
  int64_t count = 0;
  for (int64_t i = begin; i < end; ++i) {
    const int64_t id = lookup.ids[i];
    if (HWY_UNLIKELY(!lookup.IsRow(id))) {
      if (!lookup.IsPadding(id)) return -1;
      continue;
    }
    rows[count % kRows] = {
        .row = reinterpret_cast<const T*>(lookup.Row(id)),
        .weight = weights != nullptr ? ConvertElement<Sum>(weights[i]) : Sum{1},
        .ahead = lookup.Row(lookup.ids[std::min(i + ahead, lookup.ids.count - 1)])};
    if (++count % kRows == 0) AddWideRows<T, kKind, kRows>(d, rows.data(), columns, totals, last);
  }
  for (int64_t r = 0; r < count % kRows; ++r) {
    AddWideRows<T, kKind, 1>(d, &rows[r], columns, totals, last);
  }
  if (columns % LaneCount(d) != 0) hn::StoreU(last, d, totals + columns - LaneCount(d));
  return count;
}

template <typename T, Kind kKind>
HWY_NOINLINE int64_t Reduce(void* to, const BagColumns& bag, int64_t begin, int64_t end) {
  using Sum = Accumulator<T>;
  // Eight totals hide the latency of an addition and fit the registers of every target.
  constexpr int kVectors = kIsFloat<T> ? 8 : 4;
  const hn::ScalableTag<Sum> d;
  const int64_t lanes = LaneCount(d);
  auto* totals = static_cast<Sum*>(to);
  if constexpr (kIsFloat<T> && kKind != Kind::kMax) {
    if (bag.columns >= kWideColumns) return SumWideRows<T, kKind>(totals, bag, begin, end);
  }
  int64_t rows = 0;
  int64_t column = 0;
  if (bag.columns < lanes) {
    for (; column < bag.columns; ++column) {
      rows = ReduceColumns<T, kKind, 1>(hn::CappedTag<Sum, 1>(), totals, bag, column, begin, end);
    }
    return rows;
  }
  // The last pass steps back to end with the row, and computes a few columns a second time.
  const auto pass = [&](int64_t width) {
    const int64_t first = std::min(column, bag.columns - width);
    column = first + width;
    return first;
  };
  while (bag.columns >= kVectors * lanes && bag.columns - column > kVectors / 2 * lanes) {
    rows = ReduceColumns<T, kKind, kVectors>(d, totals, bag, pass(kVectors * lanes), begin, end);
  }
  if constexpr (kIsFloat<T>) {
    while (bag.columns >= 4 * lanes && bag.columns - column > lanes) {
      rows = ReduceColumns<T, kKind, 4>(d, totals, bag, pass(4 * lanes), begin, end);
    }
  }
  while (column < bag.columns) {
    rows = ReduceColumns<T, kKind, 1>(d, totals, bag, pass(lanes), begin, end);
  }
  return rows;
}

// Rows of exactly kLines cache lines, with no padding id and with ids to fetch after the bag's.
// Every instruction that this spares lets the fetches run further ahead.
template <int kLines>
HWY_INLINE int64_t SumLines(float* to, const Lookup& lookup, int64_t begin, int64_t end) {
  const hn::CappedTag<float, kLine / sizeof(float)> d;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  constexpr int64_t kRowBytes = kLines * kLine;
  constexpr int64_t kVectors = kRowBytes / sizeof(float) / kLanes;
  const auto* ids = static_cast<const uint64_t*>(lookup.ids.data);
  const auto rows = static_cast<uint64_t>(lookup.rows);
  const std::byte* table = lookup.table;
  std::array<hn::Vec<decltype(d)>, kVectors> totals;
#pragma GCC unroll 32
  for (auto& total : totals) total = hn::Zero(d);
  for (int64_t i = begin; i < end; ++i) {
    if (HWY_UNLIKELY(ids[i] >= rows)) return -1;
    const auto* row = reinterpret_cast<const float*>(table + ids[i] * kRowBytes);
    const uint64_t next = ids[i + kAhead] * kRowBytes;
#pragma GCC unroll 32
    for (int64_t v = 0; v < kVectors; ++v) {
      totals[v] = hn::Add(totals[v], hn::LoadU(d, row + v * kLanes));
      const uint64_t at = v * kLanes * sizeof(float);
      if (at % kLine == 0) Prefetch(table, static_cast<int64_t>(next + at));
    }
  }
#pragma GCC unroll 32
  for (int64_t v = 0; v < kVectors; ++v) hn::StoreU(totals[v], d, to + v * kLanes);
  return end - begin;
}

int64_t PlainSum(void* to, const BagColumns& bag, int64_t begin, int64_t end) {
  const Lookup& lookup = bag.lookup;
  if (!lookup.has_padding && end + kAhead <= lookup.ids.count &&
      reinterpret_cast<uintptr_t>(lookup.table) % kLine == 0) {
    auto* totals = static_cast<float*>(to);
    switch (lookup.row_bytes) {
      case kLine: return SumLines<1>(totals, lookup, begin, end);
      case 2 * kLine: return SumLines<2>(totals, lookup, begin, end);
      case 3 * kLine: return SumLines<3>(totals, lookup, begin, end);
      case 4 * kLine: return SumLines<4>(totals, lookup, begin, end);
      case 6 * kLine: return SumLines<6>(totals, lookup, begin, end);
      case 8 * kLine: return SumLines<8>(totals, lookup, begin, end);
      default: break;
    }
  }
  return Reduce<float, Kind::kPlainSum>(to, bag, begin, end);
}

template <typename... Types>
constexpr BagLoops MakeTable() {
  BagLoops loops = {};
  ((loops.sum[DTypeIndex<Types>()] = Reduce<Types, Kind::kSum>), ...);
  ((loops.max[DTypeIndex<Types>()] = Reduce<Types, Kind::kMax>), ...);
  loops.plain_sum = PlainSum;
  return loops;
}

const BagLoops* Table() {
  static constexpr BagLoops kLoops =
      MakeTable<float, double, Float16, BFloat16, int8_t, int16_t, int32_t, int64_t, uint8_t,
                uint16_t, uint32_t, uint64_t>();
  return &kLoops;
}

}  // namespace
}  // namespace tensord::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensord::cpu {

HWY_EXPORT(Table);
const BagLoops& BestBagLoops() { return *HWY_DYNAMIC_DISPATCH(Table)(); }

}  // namespace tensord::cpu
#endif
