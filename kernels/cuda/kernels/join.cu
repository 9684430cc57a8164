// GatherReduce's second kernel: joins the pieces of each long bag, in an order that depends only on
// how many there are.
#include "kernels/cuda/kernels/bags.cuh"

namespace tensord::cuda {
namespace {

template <typename T>
using Total = std::conditional_t<kIsFloat<T>, double, Accumulator<T>>;

template <typename T>
struct Exchange {
  int64_t bags[kBlock];
  Total<T> totals[kBlock];
  int64_t rows[kBlock];
};

template <typename A>
TENSORD_DEVICE A Combine(bool is_max, A a, A b) {
  return is_max ? Greatest(a, b) : Add(a, b);
}

// The whole block calls this. The more pieces there are, the more threads share a column.
template <typename T>
TENSORD_DEVICE void JoinBag(const GatherReduceParameters& p, int64_t bag, int64_t first_piece) {
  Exchange<T>& exchange = Shared<Exchange<T>>();
  const bool is_max = Compares(p.reduction);
  const int64_t end_piece = (BagIds(p, bag).end - 1) / p.pieces.length + 1;
  uint32_t slices = 1;
  while (slices < kBlock / kJoinColumns && slices * 4 < end_piece - first_piece) slices *= 2;
  const uint32_t columns = kBlock / slices;
  const uint32_t slice = threadIdx.x / columns;

  for (int64_t first = blockIdx.y * columns; first < p.width; first += gridDim.y * columns) {
    const int64_t column = first + threadIdx.x % columns;
    const auto* partials = As<Accumulator<T>>(p.pieces.partials);
    auto total = Identity<Total<T>>(is_max);
    int64_t rows = 0;
    if (column < p.width) {
      constexpr int kInFlight = 8;
      TENSORD_NO_UNROLL
      for (int64_t piece = first_piece + slice; piece < end_piece; piece += kInFlight * slices) {
        Accumulator<T> loaded[kInFlight];
        TENSORD_UNROLL
        for (int n = 0; n < kInFlight; ++n) {
          const int64_t at = piece + n * slices;
          loaded[n] = at < end_piece ? LoadReadOnly(partials + at * p.width + column)
                                     : Identity<Accumulator<T>>(is_max);
          rows += at < end_piece ? LoadReadOnly(p.pieces.rows + at) : 0;
        }
        TENSORD_UNROLL
        for (int n = 0; n < kInFlight; ++n) total = Combine<Total<T>>(is_max, total, loaded[n]);
      }
    }
    exchange.totals[threadIdx.x] = total;
    exchange.rows[threadIdx.x] = rows;
    __syncthreads();
    if (slice == 0 && column < p.width) {
      TENSORD_NO_UNROLL
      for (uint32_t other = threadIdx.x + columns; other < kBlock; other += columns) {
        total = Combine(is_max, total, exchange.totals[other]);
        rows += exchange.rows[other];
      }
      Store(As<T>(p.out) + bag * p.width + column,
            ConvertElement<T>(Finished(p.reduction, total, rows)));
    }
    __syncthreads();
  }
}

template <typename T>
__global__ void __launch_bounds__(kBlock) Join(const __grid_constant__ GatherReduceParameters p) {
  // After bad offsets, pieces may be missing.
  if (FaultBefore(p.guard.step + 1, p.guard.slot)) return;
  Exchange<T>& exchange = Shared<Exchange<T>>();
  const int64_t stride = gridDim.x;
  for (int64_t first = blockIdx.x; first < p.pieces.count; first += stride * kBlock) {
    // Most often no bag is long, and this one load is all that a thread does.
    const int64_t own = first + threadIdx.x * stride;
    const int64_t own_bag = own < p.pieces.count ? LoadReadOnly(p.pieces.bags + own) : -1;
    exchange.bags[threadIdx.x] = own_bag;
    if (__syncthreads_or(own_bag >= 0) == 0) continue;
    TENSORD_NO_UNROLL
    for (int i = 0; i < kBlock && first + i * stride < p.pieces.count; ++i) {
      if (exchange.bags[i] >= 0) JoinBag<T>(p, exchange.bags[i], first + i * stride);
    }
    __syncthreads();
  }
}

}  // namespace

const void* JoinPiecesKernel(DType dtype) {
  return VisitDType(dtype, []<typename T>(T) -> const void* {
    if constexpr (std::is_same_v<T, bool>) {
      return nullptr;
    } else {
      return Entry<Join<T>>();
    }
  });
}

}  // namespace tensord::cuda
