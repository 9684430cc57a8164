#include "kernels/cuda/kernels/faults.cuh"
#include "kernels/cuda/kernels/spatial.h"

namespace tensord::cuda {
namespace {

// Without a least number of blocks, ptxas spills to fit more of them.
template <typename P, typename T>
__global__ void __launch_bounds__(kBlock, 2)
    ComputeItems(const __grid_constant__ ItemParameters<P> p) {
  if (Skipped(p.guard)) return;
  TENSORD_NO_UNROLL
  for (int64_t item = ThreadInGrid(); item < p.items; item += ThreadsInGrid()) {
    p.op.template Compute<T>(p.at, item);
  }
}

constexpr int kWarpLanes = 32;

struct WarpBests {
  uint64_t ranks[kBlock / kWarpLanes];
};

// The whole block calls this, and every thread gets the answer.
TENSORD_DEVICE uint64_t LargestInBlock(uint64_t rank) {
  TENSORD_UNROLL
  for (int flip = 1; flip < kWarpLanes; flip *= 2) {
    const uint64_t other = __shfl_xor_sync(~0U, rank, flip);
    rank = other > rank ? other : rank;
  }
  WarpBests& bests = Shared<WarpBests>();
  if (threadIdx.x % kWarpLanes == 0) bests.ranks[threadIdx.x / kWarpLanes] = rank;
  __syncthreads();
  for (uint32_t warp = 0; warp < blockDim.x / kWarpLanes; ++warp) {
    rank = bests.ranks[warp] > rank ? bests.ranks[warp] : rank;
  }
  __syncthreads();
  return rank;
}

// Each round drops the boxes that overlap the last pick, and finds the best of the others. A thread
// only ever touches its own ranks.
__global__ void __launch_bounds__(kBlock) Suppress(const __grid_constant__ SuppressParameters p) {
  if (Skipped(p.guard)) return;
  for (int64_t list = blockIdx.x; list < p.lists; list += gridDim.x) {
    const float* boxes = p.boxes + list / p.classes * p.count * 4;
    uint64_t* ranks = p.ranks + list * p.count;
    int64_t* picks = p.picks + list * p.limit;
    uint64_t best = 0;
    for (int64_t i = threadIdx.x; i < p.count; i += blockDim.x) {
      const uint64_t rank = p.op.Rank(p.scores[list * p.count + i], i);
      ranks[i] = rank;
      best = rank > best ? rank : best;
    }
    int64_t picked = 0;
    for (; picked < p.limit; ++picked) {
      const uint64_t winner = LargestInBlock(best);
      if (winner == 0) break;
      if (threadIdx.x == 0) picks[picked] = SuppressBoxes::IndexOf(winner);
      const SuppressBoxes::Box pick = p.op.Read(boxes + 4 * SuppressBoxes::IndexOf(winner));
      best = 0;
      for (int64_t i = threadIdx.x; i < p.count; i += blockDim.x) {
        const uint64_t rank = ranks[i];
        if (rank == 0) continue;
        if (rank == winner || p.op.Overlap(p.op.Read(boxes + 4 * i), pick)) {
          ranks[i] = 0;
        } else if (rank > best) {
          best = rank;
        }
      }
    }
    for (int64_t i = picked + threadIdx.x; i < p.limit; i += blockDim.x) picks[i] = -1;
  }
}

}  // namespace

template <typename P>
const void* ItemKernel(DType dtype) {
  return itemwise::VisitType<P>(dtype, []<typename T>(T) { return Entry<ComputeItems<P, T>>(); });
}

template const void* ItemKernel<PoolWindows>(DType);
template const void* ItemKernel<AddOverlaps>(DType);
template const void* ItemKernel<ResizeTaps>(DType);
template const void* ItemKernel<Resample>(DType);
template const void* ItemKernel<SamplePoints>(DType);
template const void* ItemKernel<AlignRegions>(DType);
template const void* ItemKernel<PoolRegions>(DType);
template const void* ItemKernel<UnitRoots>(DType);
template const void* ItemKernel<FourierPass>(DType);

const void* SuppressKernel() { return Entry<Suppress>(); }

}  // namespace tensord::cuda
