// The loops that reduce the rows of a bag. Each column is reduced in the order of the ids, so the
// width of the vectors has no effect on the result.
#include <algorithm>

#include "kernels/cpu/loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/bag_loops.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// After foreach_target.h, which includes this file again for each target.
#include "hwy/cache_control.h"
#include "hwy/highway.h"
#include "kernels/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensord::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kLine = 64;

template <bool kMax, class V>
HWY_INLINE V Combine(V total, V row, V weight) {
  if constexpr (!kMax) {
    return hn::Add(total, hn::Mul(row, weight));
  } else if constexpr (hwy::IsFloat<hn::TFromV<V>>()) {
    return hn::IfThenElse(hn::Or(hn::Gt(row, total), hn::IsNaN(row)), row, total);
  } else {
    return hn::Max(total, row);
  }
}

// Reduces kVectors vectors of columns, from `column` on, in registers.
template <typename T, bool kMax, int kVectors, class D>
HWY_INLINE int64_t ReduceColumns(D d, Accumulator<T>* to, const BagColumns& bag, int64_t column,
                                 int64_t begin, int64_t end) {
  using Sum = Accumulator<T>;
  const Lookup& lookup = bag.lookup;
  const int64_t lanes = LaneCount(d);
  const int64_t bytes = kVectors * lanes * int64_t{sizeof(T)};
  const std::byte* table = lookup.table + column * int64_t{sizeof(T)};
  const auto* weights = static_cast<const T*>(bag.weights);
  const int64_t fetch_end = lookup.ahead == 0 ? 0 : lookup.ids.count - lookup.ahead;

  std::array<hn::Vec<D>, kVectors> totals;
#pragma GCC unroll 8
  for (auto& total : totals) total = hn::Set(d, kMax ? kLowestAccumulator<Sum> : Sum{0});
  auto weight = hn::Set(d, Sum{1});
  int64_t rows = end - begin;
  for (int64_t i = begin; i < end; ++i) {
    // Rows lie far apart in a large table, so fetch ahead, across the bag's end too.
    if (i < fetch_end && lookup.ids[i + lookup.ahead] != lookup.padding) {
      const std::byte* next = table + lookup.ids[i + lookup.ahead] * lookup.row_bytes;
#pragma GCC unroll 8
      for (int64_t at = 0; at < bytes; at += kLine) hwy::Prefetch(next + at);
      hwy::Prefetch(next + bytes - 1);
    }
    const int64_t id = lookup.ids[i];
    if (HWY_UNLIKELY(id == lookup.padding)) {
      --rows;
      continue;
    }
    if (!kMax && weights != nullptr) weight = hn::Set(d, ConvertElement<Sum>(weights[i]));
    const auto* row = reinterpret_cast<const T*>(table + id * lookup.row_bytes);
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      totals[v] = Combine<kMax>(totals[v], LoadAs<Sum>(d, row + v * lanes), weight);
    }
  }
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) hn::StoreU(totals[v], d, to + column + v * lanes);
  return rows;
}

template <typename T, bool kMax>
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
      rows = ReduceColumns<T, kMax, 1>(hn::CappedTag<Sum, 1>(), totals, bag, column, begin, end);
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
    rows = ReduceColumns<T, kMax, kVectors>(d, totals, bag, pass(kVectors * lanes), begin, end);
  }
  if constexpr (kIsFloat<T>) {
    while (bag.columns >= 4 * lanes && bag.columns - column > lanes) {
      rows = ReduceColumns<T, kMax, 4>(d, totals, bag, pass(4 * lanes), begin, end);
    }
  }
  while (column < bag.columns) {
    rows = ReduceColumns<T, kMax, 1>(d, totals, bag, pass(lanes), begin, end);
  }
  return rows;
}

template <typename... Types>
constexpr BagLoops MakeTable() {
  BagLoops loops = {};
  ((loops.sum[DTypeIndex<Types>()] = Reduce<Types, false>), ...);
  ((loops.max[DTypeIndex<Types>()] = Reduce<Types, true>), ...);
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
