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
// In ids, however wide the table: one pass reads only a few lines of each row.
constexpr int64_t kAhead = 24;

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
  for (int64_t i = begin; i < end; ++i) {
    const int64_t id = lookup.ids[i];
    if (HWY_UNLIKELY(!lookup.IsRow(id))) {
      if (!lookup.IsPadding(id)) return -1;
      --rows;
      continue;
    }
    if (weights != nullptr) weight = hn::Set(d, ConvertElement<Sum>(weights[i]));
    const auto* row = reinterpret_cast<const T*>(lookup.Row(id));
    // Rows lie far apart in a large table, so fetch ahead, across the bag's end too.
    const std::byte* next = lookup.Row(lookup.ids[std::min(i + kAhead, lookup.ids.count - 1)]);
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      totals[v] = Combine<kKind>(totals[v], LoadAs<Sum>(d, row + v * lanes), weight);
      if (v * vector_bytes % kLine == 0) Prefetch(next, v * vector_bytes);
    }
    Prefetch(next, kVectors * vector_bytes - 1);
  }
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) hn::StoreU(totals[v], d, to + column + v * lanes);
  return rows;
}

template <typename T, Kind kKind>
int64_t Reduce(void* to, const BagColumns& bag, int64_t begin, int64_t end) {
  using Sum = Accumulator<T>;
  // Eight totals hide the latency of an addition and fit the registers of every target.
  constexpr int kVectors = kIsFloat<T> ? 8 : 4;
  const hn::ScalableTag<Sum> d;
  const int64_t lanes = LaneCount(d);
  auto* totals = static_cast<Sum*>(to);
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

template <typename... Types>
constexpr BagLoops MakeTable() {
  BagLoops loops = {};
  ((loops.sum[DTypeIndex<Types>()] = Reduce<Types, Kind::kSum>), ...);
  ((loops.max[DTypeIndex<Types>()] = Reduce<Types, Kind::kMax>), ...);
  loops.plain_sum = Reduce<float, Kind::kPlainSum>;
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
