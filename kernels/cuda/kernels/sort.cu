// A merge sort, whose first runs come from a bitonic network in shared memory. Items differ in
// their positions, so any order of comparisons gives the stable result.
#include "kernels/cuda/kernels/faults.cuh"
#include "kernels/cuda/kernels/line_parameters.h"

namespace tensord::cuda {
namespace {

template <typename Bits>
struct alignas(2 * sizeof(Bits)) SortItem {
  // After every real item.
  static TENSORD_DEVICE SortItem Last() { return {~Bits{0}, ~Bits{0}}; }

  TENSORD_DEVICE bool operator<(const SortItem& other) const {
    return key < other.key || (key == other.key && position < other.position);
  }

  Bits key;
  Bits position;
};

template <typename Bits>
TENSORD_DEVICE const KeyCode<Bits>& CodeOf(const SortRowsParameters& p) {
  if constexpr (sizeof(Bits) == 4) {
    return p.narrow_code;
  } else {
    return p.wide_code;
  }
}

TENSORD_DEVICE int64_t ItemsInRun(const SortedRuns& runs, int64_t run, int64_t length) {
  return run < runs.count.value ? Least(runs.kept, length - run * runs.span) : 0;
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

// Short rows share a tile.
template <typename Bits>
__global__ void __launch_bounds__(kBlock) SortTiles(const __grid_constant__ SortRowsParameters p) {
  if (Skipped(p.guard)) return;
  using Item = SortItem<Bits>;
  auto& tile = Shared<Pack<Item, kSortTile>>().lanes;
  const uint32_t span = 1U << p.span_shift;
  const int64_t runs = p.rows * p.to.count.value;
  const int64_t per_tile = kSortTile >> p.span_shift;
  for (int64_t first = blockIdx.x * per_tile; first < runs; first += gridDim.x * per_tile) {
    const auto used = static_cast<uint32_t>(Least(per_tile, runs - first) << p.span_shift);
    // Calls visit(place in the tile, row, run of that row, place in the run).
    const auto for_each_place = [&](auto visit) {
      for (uint32_t place = threadIdx.x; place < used; place += kBlock) {
        const int64_t run = first + (place >> p.span_shift);
        const int64_t row = Divide(run, p.to.count);
        visit(place, row, run - row * p.to.count.value, place & (span - 1));
      }
    };
    for_each_place([&](uint32_t place, int64_t row, int64_t run, uint32_t i) {
      const int64_t position = run * span + i;
      Item item = Item::Last();
      if (position < p.length) {
        item = {CodeOf<Bits>(p).Encode(LoadReadOnly(As<Bits>(p.x) + row * p.length + position)),
                static_cast<Bits>(position)};
      }
      tile[place] = item;
    });
    for (uint32_t size = 2; size <= span; size *= 2) {
      for (uint32_t gap = size / 2; gap > 0; gap /= 2) {
        __syncthreads();
        for (uint32_t pair = threadIdx.x; pair < used / 2; pair += kBlock) {
          const uint32_t low = 2 * pair - (pair & (gap - 1));
          const Item a = tile[low];
          const Item b = tile[low + gap];
          if ((b < a) != (size == span || (low & size) == 0)) continue;
          tile[low] = b;
          tile[low + gap] = a;
        }
      }
    }
    __syncthreads();
    for_each_place([&](uint32_t place, int64_t row, int64_t run, uint32_t i) {
      if (i < ItemsInRun(p.to, run, p.length)) Put(p, row, run, i, tile[place]);
    });
  }
}

// Each thread searches for the point in both runs at which its few results begin.
template <typename Bits>
__global__ void __launch_bounds__(kBlock)
    MergeRowRuns(const __grid_constant__ SortRowsParameters p) {
  if (Skipped(p.guard)) return;
  using Item = SortItem<Bits>;
  const int64_t work = p.rows * p.to.count.value * p.parts.value;
  for (int64_t thread = ThreadInGrid(); thread < work; thread += ThreadsInGrid()) {
    const int64_t run_of_all = Divide(thread, p.parts);
    const int64_t begin = (thread - run_of_all * p.parts.value) * kMergedByThread;
    const int64_t row = Divide(run_of_all, p.to.count);
    const int64_t run = run_of_all - row * p.to.count.value;
    const int64_t end = Least(begin + kMergedByThread, ItemsInRun(p.to, run, p.length));
    if (begin >= end) continue;

    const Item* left = As<Item>(p.from.items) + row * p.from.row_items + 2 * run * p.from.kept;
    const int64_t lefts = ItemsInRun(p.from, 2 * run, p.length);
    const Item* right = left + lefts;
    const int64_t rights = ItemsInRun(p.from, 2 * run + 1, p.length);
    int64_t l = begin - Least(begin, rights);
    for (int64_t high = Least(begin, lefts); l < high;) {
      const int64_t middle = (l + high) / 2;
      if (LoadReadOnly(left + middle) < LoadReadOnly(right + (begin - 1 - middle))) {
        l = middle + 1;
      } else {
        high = middle;
      }
    }
    int64_t r = begin - l;
    Item a = l < lefts ? LoadReadOnly(left + l) : Item::Last();
    Item b = r < rights ? LoadReadOnly(right + r) : Item::Last();
    TENSORD_NO_UNROLL
    for (int64_t i = begin; i < end; ++i) {
      const bool from_left = a < b;
      Put(p, row, run, i, Item{from_left ? a.key : b.key, from_left ? a.position : b.position});
      if (from_left) {
        a = ++l < lefts ? LoadReadOnly(left + l) : Item::Last();
      } else {
        b = ++r < rights ? LoadReadOnly(right + r) : Item::Last();
      }
    }
  }
}

}  // namespace

const void* SortTilesKernel(size_t element_bytes) {
  return element_bytes == 4 ? Entry<SortTiles<uint32_t>>() : Entry<SortTiles<uint64_t>>();
}

const void* MergeRowRunsKernel(size_t element_bytes) {
  return element_bytes == 4 ? Entry<MergeRowRuns<uint32_t>>() : Entry<MergeRowRuns<uint64_t>>();
}

}  // namespace tensord::cuda
