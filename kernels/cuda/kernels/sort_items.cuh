// What the sorting kernels share: their items, and how those are read and written.
#ifndef TENSORD_KERNELS_CUDA_KERNELS_SORT_ITEMS_H_
#define TENSORD_KERNELS_CUDA_KERNELS_SORT_ITEMS_H_

#include "kernels/cuda/kernels/faults.cuh"
#include "kernels/cuda/kernels/sort_parameters.h"

namespace tensord::cuda {

inline constexpr int kEach = kSortedByThread;

template <typename Bits>
struct alignas(2 * sizeof(Bits)) SortItem {
  // After every real item.
  static TENSORD_DEVICE SortItem Last() { return {~Bits{0}, ~Bits{0}}; }
  static TENSORD_DEVICE SortItem Either(bool first, SortItem a, SortItem b) {
    return {first ? a.position : b.position, first ? a.key : b.key};
  }

  TENSORD_DEVICE bool operator<(const SortItem& other) const {
    if constexpr (sizeof(Bits) == 4) {
      return (uint64_t{key} << 32 | position) < (uint64_t{other.key} << 32 | other.position);
    } else {
      return key != other.key ? key < other.key : position < other.position;
    }
  }

  TENSORD_DEVICE SortItem OfLane(uint32_t flip) const {
    return {__shfl_xor_sync(~0U, position, flip), __shfl_xor_sync(~0U, key, flip)};
  }
  // The lower thread of a pair keeps the better item.
  TENSORD_DEVICE void Meet(SortItem other, bool lower) {
    *this = Either((other < *this) == lower, other, *this);
  }

  Bits position;
  Bits key;
};

template <typename Bits>
TENSORD_DEVICE const KeyCode<Bits>& CodeOf(const SortRowsParameters& p) {
  if constexpr (sizeof(Bits) == 4) {
    return p.narrow_code;
  } else {
    return p.wide_code;
  }
}

// Every `step`th item from `first` on, of the row that begins at `row_start`. Those that lie `left`
// or more ahead are Last.
template <typename Bits>
TENSORD_DEVICE void LoadItems(const SortRowsParameters& p, int64_t row_start, int64_t first,
                              int left, int step, SortItem<Bits> (&items)[kEach]) {
  using Item = SortItem<Bits>;
  const int64_t at = row_start + first;
  if (p.from.items != nullptr) {
    TENSORD_UNROLL
    for (int i = 0; i < kEach; ++i) {
      items[i] = Item::Last();
      if (i * step < left) items[i] = Load(As<Item>(p.from.items) + at + i * step);
    }
    return;
  }
  Bits bits[kEach] = {};
  TENSORD_UNROLL
  for (int i = 0; i < kEach; ++i) {
    if (i * step < left) bits[i] = LoadReadOnly(As<Bits>(p.x) + at + i * step);
  }
  TENSORD_UNROLL
  for (int i = 0; i < kEach; ++i) {
    const Item item = {static_cast<Bits>(first + i * step), CodeOf<Bits>(p).Encode(bits[i])};
    items[i] = Item::Either(i * step < left, item, Item::Last());
  }
}

template <typename Bits>
TENSORD_DEVICE void Put(const SortRowsParameters& p, int64_t row, int64_t run, int64_t i,
                        SortItem<Bits> item) {
  const int64_t at = row * p.to.row_items + run * p.to.kept + i;
  if (p.to.items != nullptr) return Store(As<SortItem<Bits>>(p.to.items) + at, item);
  const KeyCode<Bits>& code = CodeOf<Bits>(p);
  const auto position = static_cast<int64_t>(item.position);
  Store(As<Bits>(p.values) + at, code.IsShared(item.key)
                                     ? LoadReadOnly(As<Bits>(p.x) + row * p.length + position)
                                     : code.Decode(item.key));
  if (p.positions != nullptr) Store(p.positions + at, position);
}

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_KERNELS_SORT_ITEMS_H_
