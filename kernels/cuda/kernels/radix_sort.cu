// Long rows of 4-byte keys are sorted by one byte at a time, the lowest first. One kernel counts
// the digits of each tile; a scan of the counts says where they go; and the second moves the items.
#include "kernels/cuda/kernels/sort_items.cuh"

namespace tensord::cuda {
namespace {

using Item = SortItem<uint32_t>;
constexpr int kWarps = kRadixBlock / kWarp;

// A warp holds a stretch of the tile, in the order of its items' numbers and then of its lanes.
struct HeldTile {
  TENSORD_DEVICE HeldTile(const SortRowsParameters& p, int64_t tile) : row(Divide(tile, p.parts)) {
    const int64_t in_row = tile - row * p.parts.value;
    const int64_t start = in_row * kRadixTile;
    count = static_cast<int>(Least(kRadixTile, p.length - start));
    counts = p.digit_counts + row * kDigits * p.parts.value + in_row;
    const auto own = static_cast<int>(threadIdx.x / kWarp * kWarp * kEach + threadIdx.x % kWarp);
    LoadItems(p, row * p.length, start + own, count - own, kWarp, items);
  }

  int64_t row;
  int count;
  int64_t* counts;  // This tile's, of digit 0.
  Item items[kEach];
};

TENSORD_DEVICE uint32_t DigitOf(const SortRowsParameters& p, Item item) {
  return item.key >> p.digit_shift & (kDigits - 1);
}

__global__ void __launch_bounds__(kRadixBlock, 2)
    CountDigits(const __grid_constant__ SortRowsParameters p) {
  if (Skipped(p.guard)) return;
  auto& counts = Shared<Pack<int, kDigits>>().lanes;
  TENSORD_NO_UNROLL
  for (int64_t tile = blockIdx.x; tile < p.rows * p.parts.value; tile += gridDim.x) {
    const HeldTile held(p, tile);
    // Missing items have the last digit.
    if (threadIdx.x < kDigits)
      counts[threadIdx.x] = threadIdx.x == kDigits - 1 ? held.count - kRadixTile : 0;
    __syncthreads();
    TENSORD_UNROLL
    for (const Item& item : held.items) atomicAdd(&counts[DigitOf(p, item)], 1);
    __syncthreads();
    if (threadIdx.x < kDigits)
      Store(held.counts + threadIdx.x * p.parts.value, int64_t{counts[threadIdx.x]});
  }
}

struct Bins {
  Item sorted[kRadixTile];
  // How many of a digit each warp has; and later, where in `sorted` those begin.
  uint16_t of_warps[kWarps][kDigits];
  uint32_t moves[kDigits];  // From a place in `sorted` to one in the row. It wraps.
  int sums[kDigits / kWarp];
};

// The lanes that have the same digit. Eight votes are quicker than the instruction for this.
TENSORD_DEVICE uint32_t LanesAlike(uint32_t digit) {
  uint32_t alike = ~0U;
  TENSORD_UNROLL
  for (uint32_t bit = 1; bit < kDigits; bit *= 2) {
    const uint32_t votes = __ballot_sync(~0U, (digit & bit) != 0);
    alike &= (digit & bit) != 0 ? votes : ~votes;
  }
  return alike;
}

// The tile is put in order in shared memory first, so that neighbouring threads store neighbours.
__global__ void __launch_bounds__(kRadixBlock, 2)
    MoveByDigit(const __grid_constant__ SortRowsParameters p) {
  if (Skipped(p.guard)) return;
  Bins& bins = Shared<Bins>();
  const uint32_t lane = threadIdx.x % kWarp;
  const uint32_t warp = threadIdx.x / kWarp;
  const bool has_digit = threadIdx.x < kDigits;
  TENSORD_NO_UNROLL
  for (int64_t tile = blockIdx.x; tile < p.rows * p.parts.value; tile += gridDim.x) {
    const HeldTile held(p, tile);
    const int64_t target = has_digit ? Load(held.counts + threadIdx.x * p.parts.value) : 0;
    uint16_t* own = bins.of_warps[warp];
    TENSORD_UNROLL
    for (int n = 0; n < kDigits; n += kWarp) own[n + lane] = 0;
    __syncwarp();
    int ranks[kEach];
    TENSORD_UNROLL
    for (int n = 0; n < kEach; ++n) {
      const uint32_t digit = DigitOf(p, held.items[n]);
      const uint32_t alike = LanesAlike(digit);
      ranks[n] = own[digit] + __popc(alike & ((1U << lane) - 1));
      __syncwarp();
      if (alike >> lane == 1) own[digit] = static_cast<uint16_t>(ranks[n] + 1);
      __syncwarp();
    }
    __syncthreads();
    int start = 0;
    if (has_digit) {
      int total = 0;
      TENSORD_UNROLL
      for (const auto& counts : bins.of_warps) total += counts[threadIdx.x];
      start = total;
      TENSORD_UNROLL
      for (uint32_t gap = 1; gap < kWarp; gap *= 2) {
        const int earlier = __shfl_up_sync(~0U, start, gap);
        if (lane >= gap) start += earlier;
      }
      if (lane == kWarp - 1) bins.sums[warp] = start;
      start -= total;
    }
    __syncthreads();
    if (has_digit) {
      TENSORD_UNROLL
      for (uint32_t other = 0; other < kDigits / kWarp; ++other)
        start += other < warp ? bins.sums[other] : 0;
      bins.moves[threadIdx.x] = static_cast<uint32_t>(target - start);
      TENSORD_UNROLL
      for (auto& counts : bins.of_warps) {
        const int count = counts[threadIdx.x];
        counts[threadIdx.x] = static_cast<uint16_t>(start);
        start += count;
      }
    }
    __syncthreads();
    TENSORD_UNROLL
    for (int n = 0; n < kEach; ++n)
      bins.sorted[own[DigitOf(p, held.items[n])] + ranks[n]] = held.items[n];
    __syncthreads();
    TENSORD_UNROLL
    for (int n = 0; n < kEach; ++n) {
      const uint32_t i = threadIdx.x + n * kRadixBlock;
      if (static_cast<int>(i) >= held.count) break;
      const Item item = bins.sorted[i];
      const uint32_t place = bins.moves[DigitOf(p, item)] + i;
      if (place < p.to.kept) Put(p, held.row, 0, place, item);
    }
  }
}

}  // namespace

const void* CountDigitsKernel() { return Entry<CountDigits>(); }
const void* MoveByDigitKernel() { return Entry<MoveByDigit>(); }

}  // namespace tensord::cuda
