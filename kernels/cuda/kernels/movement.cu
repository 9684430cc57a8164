// Gather and TruePositions.
#include "kernels/cuda/kernels/faults.cuh"
#include "kernels/cuda/kernels/movement_parameters.h"
#include "kernels/graph/primitives/movement.h"

namespace tensord::cuda {
namespace {

template <typename W, int kInFlight>
__global__ void __launch_bounds__(kBlock) Pick(const __grid_constant__ PickParameters p) {
  constexpr int64_t kTile = int64_t{kBlock} * kInFlight;
  if (Skipped(p.guard)) return;
  for (int64_t first = blockIdx.x * kTile + threadIdx.x; first < p.words;
       first += gridDim.x * kTile) {
    int64_t offsets[kInFlight];
    PendingIndex indices[kInFlight];
    TENSORD_UNROLL
    for (int n = 0; n < kInFlight; ++n) {
      const int64_t word = Least(first + n * kBlock, p.words - 1);
      const int64_t row = Divide(word, p.inner);
      const int64_t column = word - row * p.inner.value;
      const int64_t slab = Divide(row, p.count);
      offsets[n] = slab * p.x_strides[0] + column * p.x_strides[2];
      indices[n].Request(p.indices, slab * p.index_strides[0] +
                                        (row - slab * p.count.value) * p.index_strides[1] +
                                        column * p.index_strides[2]);
    }
    W words[kInFlight];
    TENSORD_UNROLL
    for (int n = 0; n < kInFlight; ++n) {
      const int64_t index = FromStart(indices[n].Get(p.indices), p.size);
      words[n] = LoadReadOnly(As<W>(p.x + offsets[n] + index * p.x_strides[1]));
    }
    TENSORD_UNROLL
    for (int n = 0; n < kInFlight; ++n) {
      if (first + n * kBlock < p.words) StoreStreaming(As<W>(p.out) + first + n * kBlock, words[n]);
    }
  }
}

struct Sums {
  int64_t before;  // Of the threads before this one.
  int64_t all;
};

// Every thread of the block calls it.
TENSORD_DEVICE Sums SumInBlock(int64_t value) {
  constexpr int kWarps = kBlock / kWarp;
  auto& warps = Shared<Pack<int64_t, kWarps>>().lanes;
  const uint32_t lane = threadIdx.x % kWarp;
  int64_t running = value;
  TENSORD_UNROLL
  for (uint32_t apart = 1; apart < kWarp; apart *= 2) {
    const int64_t earlier = __shfl_sync(~0U, running, (lane - apart) % kWarp);
    if (lane >= apart) running += earlier;
  }
  if (lane == kWarp - 1) warps[threadIdx.x / kWarp] = running;
  __syncthreads();
  Sums sums = {running - value, 0};
  TENSORD_UNROLL
  for (uint32_t warp = 0; warp < kWarps; ++warp) {
    if (warp < threadIdx.x / kWarp) sums.before += warps[warp];
    sums.all += warps[warp];
  }
  __syncthreads();
  return sums;
}

__global__ void __launch_bounds__(kBlock)
    CountTrue(const __grid_constant__ TruePositionsParameters p) {
  if (Skipped(p.guard)) return;
  for (int64_t stretch = blockIdx.x; stretch < p.stretches; stretch += gridDim.x) {
    const int64_t end = Least((stretch + 1) * p.stretch, p.size);
    int64_t count = 0;
    for (int64_t i = stretch * p.stretch + threadIdx.x; i < end; i += kBlock) {
      count += LoadReadOnly(p.mask + i);
    }
    count = SumInBlock(count).all;
    if (threadIdx.x == 0) Store(p.counts + stretch, count);
  }
}

__global__ void __launch_bounds__(kBlock)
    ListTrue(const __grid_constant__ TruePositionsParameters p) {
  constexpr int kEach = kMaskTile / kBlock;
  if (Skipped(p.guard)) return;
  for (int64_t stretch = blockIdx.x; stretch < p.stretches; stretch += gridDim.x) {
    int64_t next = 0;
    int64_t total = 0;
    for (int64_t i = threadIdx.x; i < p.stretches; i += kBlock) {
      const int64_t count = LoadReadOnly(p.counts + i);
      total += count;
      if (i < stretch) next += count;
    }
    next = SumInBlock(next).all;
    total = SumInBlock(total).all;
    if (stretch == 0 && threadIdx.x == 0) Store(p.total, total);
    const int64_t end = Least((stretch + 1) * p.stretch, p.size);
    for (int64_t tile = stretch * p.stretch; tile < end; tile += kMaskTile) {
      const int64_t first = tile + threadIdx.x * kEach;
      uint32_t bits = 0;
      int count = 0;
      TENSORD_UNROLL
      for (int n = 0; n < kEach; ++n) {
        const uint32_t bit = first + n < end ? LoadReadOnly(p.mask + first + n) : 0;
        bits |= bit << n;
        count += static_cast<int>(bit);
      }
      const Sums sums = SumInBlock(count);
      int64_t* to = p.positions + next + sums.before;
      next += sums.all;
      TENSORD_UNROLL
      for (int n = 0; n < kEach; ++n) {
        if ((bits >> n & 1) != 0) Store(to++, first + n);
        const int64_t tail = tile + n * kBlock + threadIdx.x;
        if (tail >= total && tail < end) Store(p.positions + tail, int64_t{0});
      }
    }
  }
}

}  // namespace

const void* PickKernel(size_t word_bytes, bool few) {
  return VisitWord(word_bytes, [&]<typename W>(W) {
    return few ? Entry<Pick<W, 1>>() : Entry<Pick<W, kPicksInFlight>>();
  });
}

const void* CountTrueKernel() { return Entry<CountTrue>(); }
const void* ListTrueKernel() { return Entry<ListTrue>(); }

}  // namespace tensord::cuda
