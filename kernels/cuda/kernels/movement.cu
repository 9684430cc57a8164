// Gather, Scatter and TruePositions.
#include "kernels/cuda/kernels/faults.cuh"
#include "kernels/cuda/kernels/movement_parameters.h"
#include "kernels/graph/primitives/movement.h"

namespace tensord::cuda {
namespace {

template <typename W>
__global__ void __launch_bounds__(kBlock) Pick(const __grid_constant__ PickParameters p) {
  constexpr int64_t kTile = int64_t{kBlock} * kPicksInFlight;
  if (Skipped(p.guard)) return;
  for (int64_t first = blockIdx.x * kTile + threadIdx.x; first < p.words;
       first += gridDim.x * kTile) {
    int64_t offsets[kPicksInFlight];
    PendingIndex indices[kPicksInFlight];
    TENSORD_UNROLL
    for (int n = 0; n < kPicksInFlight; ++n) {
      const int64_t word = Least(first + n * kBlock, p.words - 1);
      const int64_t row = Divide(word, p.inner);
      const int64_t column = word - row * p.inner.value;
      const int64_t slab = Divide(row, p.count);
      offsets[n] = slab * p.x_strides[0] + column * p.x_strides[2];
      indices[n].Request(p.indices, slab * p.index_strides[0] +
                                        (row - slab * p.count.value) * p.index_strides[1] +
                                        column * p.index_strides[2]);
    }
    W words[kPicksInFlight];
    TENSORD_UNROLL
    for (int n = 0; n < kPicksInFlight; ++n) {
      const int64_t index = FromStart(indices[n].Get(p.indices), p.size);
      words[n] = LoadReadOnly(As<W>(p.x + offsets[n] + index * p.x_strides[1]));
    }
    TENSORD_UNROLL
    for (int n = 0; n < kPicksInFlight; ++n) {
      if (first + n * kBlock < p.words) StoreStreaming(As<W>(p.out) + first + n * kBlock, words[n]);
    }
  }
}

template <typename W>
__global__ void __launch_bounds__(kBlock) Clone(const __grid_constant__ CloneParameters p) {
  constexpr int kInFlight = Tile<W>::kInFlight;
  constexpr int64_t kTile = Tile<W>::kWords;
  if (Skipped(p.guard) || p.in == p.out) return;
  for (int64_t first = blockIdx.x * kTile + threadIdx.x; first < p.words;
       first += gridDim.x * kTile) {
    W words[kInFlight];
    TENSORD_UNROLL
    for (int n = 0; n < kInFlight; ++n) {
      words[n] = LoadReadOnly(As<W>(p.in) + Least(first + n * kBlock, p.words - 1));
    }
    TENSORD_UNROLL
    for (int n = 0; n < kInFlight; ++n) {
      if (first + n * kBlock < p.words) Store(As<W>(p.out) + first + n * kBlock, words[n]);
    }
  }
}

// A destination's rank in its run is the number of those that go before it.
__global__ void __launch_bounds__(kBlock) SortRuns(const __grid_constant__ SortParameters p) {
  if (Skipped(p.guard)) return;
  auto& places = Shared<Pack<int64_t, kBlock>>().lanes;
  for (int64_t run = blockIdx.x; run < p.runs; run += gridDim.x) {
    const int64_t slab = Divide(run, p.runs_per_slab);
    const int64_t start = (run - slab * p.runs_per_slab.value) * kBlock;
    const auto length = static_cast<uint32_t>(Least(p.per_slab.value - start, kBlock));
    const int64_t source = start + threadIdx.x;
    int64_t place = 0;
    if (threadIdx.x < length) {
      const int64_t index = FromStart(At(p.indices, slab * p.per_slab.value + source), p.size);
      place = (index - Divide(source, p.lanes)) * p.lanes.value + source;
      places[threadIdx.x] = place;
    }
    __syncthreads();
    if (threadIdx.x < length) {
      int rank = 0;
      for (uint32_t i = 0; i < length; ++i) rank += places[i] < place + (i < threadIdx.x ? 1 : 0);
      Store(p.out + slab * p.per_slab.value + start + rank, Destination{place, source});
    }
    __syncthreads();
  }
}

// Each destination finds its rank in the other run of its pair by bisection.
__global__ void __launch_bounds__(kBlock) MergeRuns(const __grid_constant__ SortParameters p) {
  if (Skipped(p.guard)) return;
  for (int64_t i = ThreadInGrid(); i < p.indices.count; i += ThreadsInGrid()) {
    const int64_t slab_start = Divide(i, p.per_slab) * p.per_slab.value;
    const int64_t within = i - slab_start;
    const Destination own = LoadReadOnly(p.in + i);
    // Of equal places, those of the first run come first.
    const int64_t limit = own.place + ((within & p.run) != 0 ? 1 : 0);
    const int64_t other = Least((within & -p.run) ^ p.run, p.per_slab.value);
    int64_t low = other;
    for (int64_t high = Least(other + p.run, p.per_slab.value); low < high;) {
      const int64_t middle = (low + high) / 2;
      if (LoadReadOnly(&p.in[slab_start + middle].place) < limit) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    Store(p.out + slab_start + (within & ~p.run) + (low - other), own);
  }
}

template <typename T>
TENSORD_DEVICE void PlaceColumn(const PlaceParameters& p, int64_t thread) {
  const int64_t inner = p.inner.value;
  const int64_t slab = Divide(thread, p.inner);
  const int64_t column = thread - slab * inner;
  const int64_t lanes = p.width.value == 1 ? inner : 1;
  const int64_t first = (p.shared ? 0 : slab * p.per_slab.value) + (lanes == 1 ? 0 : column);
  T* y = As<T>(p.y) + slab * p.size * inner + column;
  const T* updates = As<T>(p.updates) + slab * p.count * inner + column;
  TENSORD_NO_UNROLL
  for (int64_t j = 0; j < p.count; ++j) {
    T* to = y + FromStart(At(p.indices, first + j * lanes), p.size) * inner;
    const T update = LoadReadOnly(updates + j * inner);
    Store(to, p.combine == Combine::kSet ? update : Combined(p.combine, Load(to), update));
  }
}

template <typename T>
TENSORD_DEVICE void PlaceSorted(const PlaceParameters& p, int64_t thread) {
  const int64_t width = p.width.value;
  const int64_t count = p.per_slab.value;
  const int64_t row = Divide(thread, p.width);
  const int64_t column = thread - row * width;
  const int64_t slab = Divide(row, p.per_slab);
  int64_t i = row - slab * count;
  const Destination* sorted = p.sorted + (p.shared ? 0 : slab * count);
  const T* updates = As<T>(p.updates) + slab * count * width + column;
  const Destination own = LoadReadOnly(sorted + i);
  T* to = As<T>(p.y) + slab * p.size * p.inner.value + own.place * width + column;
  const auto repeats = [&](int64_t at) {
    return at >= 0 && at < count && LoadReadOnly(&sorted[at].place) == own.place;
  };
  if (p.combine == Combine::kSet) {
    if (!repeats(i + 1)) Store(to, LoadReadOnly(updates + own.source * width));
    return;
  }
  if (repeats(i - 1)) return;
  T value = Load(to);
  TENSORD_NO_UNROLL
  do {
    const int64_t source = LoadReadOnly(&sorted[i].source);
    value = Combined(p.combine, value, LoadReadOnly(updates + source * width));
  } while (repeats(++i));
  Store(to, value);
}

template <typename T>
__global__ void __launch_bounds__(kBlock) Place(const __grid_constant__ PlaceParameters p) {
  if (Skipped(p.guard)) return;
  TENSORD_NO_UNROLL
  for (int64_t thread = ThreadInGrid(); thread < p.threads; thread += ThreadsInGrid()) {
    if (p.sorted == nullptr) {
      PlaceColumn<T>(p, thread);
    } else {
      PlaceSorted<T>(p, thread);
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

const void* PickKernel(size_t word_bytes) {
  return VisitWord(word_bytes, []<typename W>(W) { return Entry<Pick<W>>(); });
}

const void* CloneKernel(size_t word_bytes) {
  return VisitWord(word_bytes, []<typename W>(W) { return Entry<Clone<W>>(); });
}

const void* SortRunsKernel() { return Entry<SortRuns>(); }
const void* MergeRunsKernel() { return Entry<MergeRuns>(); }

const void* PlaceKernel(DType dtype) {
  return VisitDType(dtype, []<typename T>(T) { return Entry<Place<T>>(); });
}

const void* CountTrueKernel() { return Entry<CountTrue>(); }
const void* ListTrueKernel() { return Entry<ListTrue>(); }

}  // namespace tensord::cuda
