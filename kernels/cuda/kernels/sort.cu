// A merge sort, whose first runs come from a bitonic network in registers. Items differ in their
// positions, so any order of comparisons gives the stable result.
#include "kernels/cuda/kernels/sort_items.cuh"

namespace tensord::cuda {
namespace {

// A block's items: number i of each thread lie side by side. The two spare places keep the items
// of one thread in different banks.
template <typename Item, int kThreads>
struct Board {
  // In the order in which threads hold them.
  TENSORD_DEVICE Item& operator[](uint32_t place) { return items[place % kEach][place / kEach]; }

  union {
    Item items[kEach][kThreads + 2];
    Item list[kEach * kThreads];  // In the plain order.
  };
  Item bars[kThreads / kWarp];
  int64_t cuts[2];
  int count;
};

TENSORD_DEVICE int64_t ItemsInRun(const SortedRuns& runs, int64_t run) {
  return run < runs.count.value ? Least(runs.kept, runs.length - run * runs.span) : 0;
}

// Orders each item with the one whose number differs by `flip`.
template <typename Item>
TENSORD_DEVICE void OrderOwn(Item (&items)[kEach], int flip) {
  TENSORD_UNROLL
  for (int i = 0; i < kEach; ++i) {
    if ((i ^ flip) < i) continue;
    const Item a = items[i];
    const Item b = items[i ^ flip];
    items[i] = Item::Either(b < a, b, a);
    items[i ^ flip] = Item::Either(b < a, a, b);
  }
}

// The same with the items of the thread whose number differs by `flip`, perhaps in reverse.
template <bool kReversed, typename Item, int kThreads>
TENSORD_DEVICE void OrderWith(Item (&items)[kEach], uint32_t flip, Board<Item, kThreads>& board) {
  const bool lower = threadIdx.x < (threadIdx.x ^ flip);
  if (flip < kWarp) {
    TENSORD_UNROLL
    for (int i = 0; i < kEach / 2; ++i) {
      const Item low = items[i].OfLane(flip);
      const Item high = items[kEach - 1 - i].OfLane(flip);
      items[i].Meet(kReversed ? high : low, lower);
      items[kEach - 1 - i].Meet(kReversed ? low : high, lower);
    }
    return;
  }
  TENSORD_UNROLL
  for (int i = 0; i < kEach; ++i) board.items[i][threadIdx.x] = items[i];
  __syncthreads();
  TENSORD_UNROLL
  for (int i = 0; i < kEach; ++i) {
    items[i].Meet(board.items[kReversed ? kEach - 1 - i : i][threadIdx.x ^ flip], lower);
  }
  __syncthreads();
}

// Sorts the items of each `team` neighbouring threads, and leaves them on the board.
template <typename Item, int kThreads>
TENSORD_DEVICE void SortInTeams(Item (&items)[kEach], uint32_t team, Board<Item, kThreads>& board) {
  static_assert(kEach == 8);
  OrderOwn(items, 1);
  OrderOwn(items, 3);
  OrderOwn(items, 1);
  OrderOwn(items, 7);
  TENSORD_NO_UNROLL
  for (uint32_t size = 2;; size *= 2) {
    OrderOwn(items, 2);
    OrderOwn(items, 1);
    if (size > team) break;
    OrderWith<true>(items, size - 1, board);
    TENSORD_NO_UNROLL
    for (uint32_t gap = size / 4; gap > 0; gap /= 2) OrderWith<false>(items, gap, board);
    OrderOwn(items, 4);
  }
  TENSORD_UNROLL
  for (int i = 0; i < kEach; ++i) board.items[i][threadIdx.x] = items[i];
  __syncthreads();
}

// Lists on the board some of the block's items, the `kept` best among them, and returns
// how many. If that is more than the block has threads, the list is not whole.
template <typename Item, int kThreads>
TENSORD_DEVICE int Shortlist(const Item (&items)[kEach], int kept, Board<Item, kThreads>& board) {
  Item best = items[0];
  TENSORD_UNROLL
  for (int i = 1; i < kEach; ++i) best.Meet(items[i], true);
  const uint32_t lane = threadIdx.x % kWarp;
  TENSORD_UNROLL
  for (uint32_t size = 2; size <= kWarp; size *= 2) {
    best.Meet(best.OfLane(size - 1), (lane & size / 2) == 0);
    TENSORD_UNROLL
    for (uint32_t gap = size / 4; gap > 0; gap /= 2) best.Meet(best.OfLane(gap), (lane & gap) == 0);
  }
  // Each warp has its share of `kept` items at or before its bar, so the last bar passes enough.
  const uint32_t warps = blockDim.x / kWarp;
  if (lane == static_cast<uint32_t>(kept - 1) >> (__ffs(warps) - 1)) {
    board.bars[threadIdx.x / kWarp] = best;
  }
  if (threadIdx.x == 0) board.count = 0;
  __syncthreads();
  Item bar = board.bars[lane & (warps - 1)];
  TENSORD_UNROLL
  for (uint32_t gap = 1; gap < kThreads / kWarp; gap *= 2) bar.Meet(bar.OfLane(gap), false);
  TENSORD_UNROLL
  for (const Item& item : items) {
    if (bar < item || !(item < Item::Last())) continue;
    const int place = atomicAdd(&board.count, 1);
    if (place < kThreads) board.list[place] = item;
  }
  __syncthreads();
  return board.count;
}

// Short rows share a block.
template <typename Bits, int kThreads>
__global__ void __launch_bounds__(kThreads, (sizeof(Bits) == 4 ? 1024 : 512) / kThreads)
    SortTiles(const __grid_constant__ SortRowsParameters p) {
  if (Skipped(p.guard)) return;
  using Item = SortItem<Bits>;
  auto& board = Shared<Board<Item, kThreads>>();
  const int team = 1 << p.team_shift;
  const int member = static_cast<int>(threadIdx.x) & (team - 1);
  const int64_t runs = p.rows * p.to.count.value;
  const int64_t per_block = blockDim.x >> p.team_shift;
  TENSORD_NO_UNROLL
  for (int64_t first = blockIdx.x * per_block; first < runs; first += gridDim.x * per_block) {
    const int64_t run_of_all = first + (threadIdx.x >> p.team_shift);
    const int64_t row = Divide(run_of_all, p.to.count);
    const int64_t run = run_of_all - row * p.to.count.value;
    const int64_t start = run * p.to.span;
    const int count =
        run_of_all < runs ? static_cast<int>(Least(p.to.span, p.to.length - start)) : 0;
    Item items[kEach];
    LoadItems(p, row * p.to.length, start + member, count - member, team, items);
    const auto kept = static_cast<int>(Least(p.to.kept, count));
    const int listed = p.selects ? Shortlist(items, kept, board) : team + 1;
    if (listed > team) {
      SortInTeams(items, team, board);
      TENSORD_NO_UNROLL
      for (int i = member; i < kept; i += team) {
        Put(p, row, run, i, board[(threadIdx.x - member) * kEach + i]);
      }
    } else if (member < listed) {
      const Item own = board.list[member];
      int rank = 0;
      for (int i = 0; i < listed; ++i) rank += board.list[i] < own ? 1 : 0;
      if (rank < kept) Put(p, row, run, rank, own);
    }
    __syncthreads();
  }
}

// How many of the first `count` merged items come from `left`. The whole warp calls this.
template <typename Item>
TENSORD_DEVICE int64_t FindCut(const Item* left, int64_t lefts, const Item* right, int64_t rights,
                               int64_t count) {
  int64_t low = count - Least(count, rights);
  TENSORD_NO_UNROLL
  for (int64_t high = Least(count, lefts); low < high;) {
    const int64_t step = (high - low + kWarp - 1) / kWarp;
    const int64_t probe = low + threadIdx.x % kWarp * step;
    const int taken =
        __popc(__ballot_sync(~0U, probe < high && LoadReadOnly(left + probe) <
                                                      LoadReadOnly(right + (count - 1 - probe))));
    high = Least(high, low + taken * step);
    if (taken > 0) low += (taken - 1) * step + 1;
  }
  return low;
}

// A block brings the items of its stretch of the merged run to the board: first the left run's, and
// then the right one's. There each thread searches for where its own few begin.
template <typename Bits>
__global__ void __launch_bounds__(kBlock, sizeof(Bits) == 4 ? 5 : 2)
    MergeRowRuns(const __grid_constant__ SortRowsParameters p) {
  if (Skipped(p.guard)) return;
  using Item = SortItem<Bits>;
  auto& board = Shared<Board<Item, kBlock>>();
  const int64_t tiles = p.rows * p.to.count.value * p.parts.value;
  TENSORD_NO_UNROLL
  for (int64_t tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
    const int64_t run_of_all = Divide(tile, p.parts);
    const int64_t begin = (tile - run_of_all * p.parts.value) * kMergeTile;
    const int64_t row = Divide(run_of_all, p.to.count);
    const int64_t run = run_of_all - row * p.to.count.value;
    if (begin >= ItemsInRun(p.to, run)) continue;
    const auto count = static_cast<int>(Least(kMergeTile, ItemsInRun(p.to, run) - begin));
    const Item* left = As<Item>(p.from.items) + row * p.from.row_items + 2 * run * p.from.kept;
    const Item* right = left + ItemsInRun(p.from, 2 * run);
    if (const uint32_t end = threadIdx.x / kWarp; end < 2) {
      const int64_t cut =
          FindCut(left, right - left, right, ItemsInRun(p.from, 2 * run + 1), begin + end * count);
      if (threadIdx.x % kWarp == 0) board.cuts[end] = cut;
    }
    __syncthreads();
    const auto lefts = static_cast<int>(board.cuts[1] - board.cuts[0]);
    left += board.cuts[0];
    right += begin - board.cuts[0];
    Item items[kEach];
    TENSORD_UNROLL
    for (int n = 0; n < kEach; ++n) {
      const int i = min(static_cast<int>(threadIdx.x) + n * kBlock, count - 1);
      items[n] = LoadReadOnly(i < lefts ? left + i : right + (i - lefts));
    }
    Item* staged = board.list;
    TENSORD_UNROLL
    for (int n = 0; n < kEach; ++n) staged[threadIdx.x + n * kBlock] = items[n];
    __syncthreads();

    const int before = min(static_cast<int>(threadIdx.x) * kEach, count);
    int l = max(0, before - (count - lefts));
    TENSORD_NO_UNROLL
    for (int high = min(before, lefts); l < high;) {
      const int middle = (l + high) / 2;
      const bool taken = staged[middle] < staged[lefts + before - 1 - middle];
      l = taken ? middle + 1 : l;
      high = taken ? high : middle;
    }
    int r = lefts + before - l;
    Item a = l < lefts ? staged[l] : Item::Last();
    Item b = r < count ? staged[r] : Item::Last();
    TENSORD_UNROLL
    for (Item& item : items) {
      const bool from_left = a < b;
      item = Item::Either(from_left, a, b);
      const int next = from_left ? ++l : ++r;
      const Item fresh = next < (from_left ? lefts : count) ? staged[next] : Item::Last();
      a = Item::Either(from_left, fresh, a);
      b = Item::Either(from_left, b, fresh);
    }
    __syncthreads();
    TENSORD_UNROLL
    for (int n = 0; n < kEach; ++n) board.items[n][threadIdx.x] = items[n];
    __syncthreads();
    TENSORD_NO_UNROLL
    for (int i = static_cast<int>(threadIdx.x); i < count; i += kBlock) {
      Put(p, row, run, begin + i, board[i]);
    }
  }
}

}  // namespace

const void* SortTilesKernel(size_t element_bytes, int tile) {
  if (element_bytes == 8) return Entry<SortTiles<uint64_t, LargeSortTile(8) / kEach>>();
  return tile == kSmallSortTile ? Entry<SortTiles<uint32_t, kSmallSortTile / kEach>>()
                                : Entry<SortTiles<uint32_t, LargeSortTile(4) / kEach>>();
}

const void* MergeRowRunsKernel(size_t element_bytes) {
  return element_bytes == 4 ? Entry<MergeRowRuns<uint32_t>>() : Entry<MergeRowRuns<uint64_t>>();
}

}  // namespace tensord::cuda
