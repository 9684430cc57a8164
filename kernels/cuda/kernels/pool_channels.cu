#include "kernels/cuda/kernels/pool_channels.h"
#include "kernels/cuda/kernels/product_tile.cuh"

namespace tensord::cuda {
namespace {

template <int kLanes>
__global__ void __launch_bounds__(kBlock, 2)
    Pool(const __grid_constant__ PoolChannelsParameters p) {
  using Channels = Pack<float, kLanes>;
  if (Skipped(p.guard)) return;
  const Slide& down = p.op.rows;
  const Slide& across = p.op.columns;
  const bool largest = p.op.pooling == Pooling::kMax;
  TENSORD_NO_UNROLL
  for (int64_t index = ThreadInGrid(); index < p.count; index += ThreadsInGrid()) {
    int64_t image = index;
    const int64_t pack = TakeDigit(image, p.packs);
    const int64_t left = across.Position(TakeDigit(image, p.columns), 0);
    const int64_t top = down.Position(TakeDigit(image, p.rows), 0);
    Channels y;
    TENSORD_UNROLL
    for (float& lane : y.lanes) lane = largest ? -INFINITY : 0;
    int inside = 0;
    TENSORD_NO_UNROLL
    for (int i = 0; i < static_cast<int>(down.kernel); ++i) {
      const int64_t row = top + i * down.dilation;
      if (row < 0 || row >= down.size) continue;
      const Channels* line =
          As<Channels>(p.x) + (image * down.size + row) * across.size * p.packs.value + pack;
      for (int j = 0; j < static_cast<int>(across.kernel); ++j) {
        const int64_t column = left + j * across.dilation;
        if (column < 0 || column >= across.size) continue;
        const Channels x = LoadReadOnly(line + column * p.packs.value);
        ++inside;
        TENSORD_UNROLL
        for (int e = 0; e < kLanes; ++e) {
          const float best = itemwise::Beats(x.lanes[e], y.lanes[e]) ? x.lanes[e] : y.lanes[e];
          y.lanes[e] = largest ? best : y.lanes[e] + x.lanes[e];
        }
      }
    }
    if (p.op.pooling == Pooling::kMean || p.op.pooling == Pooling::kMeanWithPads) {
      const int64_t taps = p.op.pooling == Pooling::kMean ? inside : down.kernel * across.kernel;
      TENSORD_UNROLL
      for (float& lane : y.lanes) lane /= static_cast<float>(taps);
    }
    Store(As<Channels>(p.out) + index, y);
  }
}

}  // namespace

const void* PoolChannelsKernel(int lanes) {
  return lanes == 4 ? Entry<Pool<4>>() : Entry<Pool<1>>();
}

}  // namespace tensord::cuda
