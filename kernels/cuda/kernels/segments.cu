// MoveSegments, SegmentSoftmax and QuantizeRows.
#include <cmath>

#include "kernels/cuda/kernels/faults.cuh"
#include "kernels/cuda/kernels/row_parameters.h"
#include "kernels/graph/primitives/quantized_rows.h"

namespace tensord::cuda {
namespace {

constexpr uint32_t kAllLanes = ~0U;

// The fill element, as often as a word holds it.
template <typename W>
TENSORD_DEVICE W FillWord(const MoveSegmentsParameters& p) {
  uint64_t pattern = 0;
  if (p.fill != nullptr) {
    TENSORD_UNROLL
    for (int i = 0; i < 8; ++i) {
      pattern |= uint64_t{LoadReadOnly(As<uint8_t>(p.fill) + (i & (p.element_bytes - 1)))} << 8 * i;
    }
  }
  if constexpr (sizeof(W) < 4) {
    return static_cast<W>(pattern);
  } else {
    W word;
    TENSORD_UNROLL
    for (size_t i = 0; i < sizeof(W) / 4; ++i) {
      word.lanes[i] = static_cast<uint32_t>(pattern >> i % 2 * 32);
    }
    return word;
  }
}

template <typename W>
__global__ void __launch_bounds__(kBlock, 2)
    MoveRows(const __grid_constant__ MoveSegmentsParameters p) {
  constexpr int kInFlight = Tile<W>::kInFlight;
  constexpr int64_t kTile = Tile<W>::kWords;
  if (Skipped(p.guard)) return;
  const W fill = FillWord<W>(p);
  const bool pads = p.op.move == SegmentMove::kPad;
  const auto offset = [&](int64_t i) { return At(p.offsets, i); };
  for (int64_t first = blockIdx.x * kTile; first < p.words; first += gridDim.x * kTile) {
    const Tile<W> tile(first, p.words, p.width);
    // The whole block makes the same two long searches, so that each thread's own are short.
    int64_t low = 0;
    int64_t high = p.offsets.count - 2;
    if (!pads) {
      low = SegmentOf(tile.first_row(), low, high, offset);
      high = SegmentOf(Divide(Least(first + kTile, p.words) - 1, p.width), low, high, offset);
    }
    W words[kInFlight];
    TENSORD_UNROLL
    for (int n = 0; n < kInFlight; ++n) {
      const int64_t row = tile.first_row() + tile.RowsAhead(n);
      low = pads ? Divide(row, p.length) : SegmentOf(row, low, high, offset);
      const int64_t source = p.op.Source(row, low, offset(low), offset(low + 1));
      words[n] = fill;
      if (source >= 0)
        words[n] = LoadReadOnly(As<W>(p.in) + source * p.width.value + tile.Column(n));
    }
    TENSORD_UNROLL
    for (int n = 0; n < kInFlight; ++n) {
      if (tile.Has(n)) Store(As<W>(p.out) + first + tile.Place(n), words[n]);
    }
  }
}

// Gives every thread of a warp, or of the block, the same result.
template <typename T, typename Join>
TENSORD_DEVICE T JoinAll(bool whole_block, T value, Join join) {
  TENSORD_UNROLL
  for (int flip = 1; flip < kWarp; flip *= 2) {
    value = join(value, __shfl_xor_sync(kAllLanes, value, flip));
  }
  if (!whole_block) return value;
  auto& warps = Shared<Pack<T, kWarpsInBlock>>();
  if (threadIdx.x % kWarp == 0) warps.lanes[threadIdx.x / kWarp] = value;
  __syncthreads();
  value = warps.lanes[0];
  TENSORD_UNROLL
  for (int i = 1; i < kWarpsInBlock; ++i) value = join(value, warps.lanes[i]);
  __syncthreads();
  return value;
}

TENSORD_DEVICE void SoftmaxOf(const SegmentSoftmaxParameters& p, Range segment, bool whole_block) {
  const int team = whole_block ? kBlock : kWarp;
  const int64_t first = segment.begin + threadIdx.x % team;
  float highest = -INFINITY;
  for (int64_t i = first; i < segment.end; i += team) {
    highest = fmaxf(highest, LoadReadOnly(p.in + i));
  }
  highest = JoinAll(whole_block, highest, [](float a, float b) { return fmaxf(a, b); });
  double sum = 0;
  for (int64_t i = first; i < segment.end; i += team) sum += expf(LoadReadOnly(p.in + i) - highest);
  sum = JoinAll(whole_block, sum, [](double a, double b) { return a + b; });
  const float factor = 1 / static_cast<float>(sum);
  for (int64_t i = first; i < segment.end; i += team) {
    Store(p.out + i, expf(LoadReadOnly(p.in + i) - highest) * factor);
  }
}

__global__ void __launch_bounds__(kBlock, 2)
    Softmax(const __grid_constant__ SegmentSoftmaxParameters p) {
  constexpr int64_t kLong = 2048;
  if (Skipped(p.guard)) return;
  const int64_t segments = p.offsets.count - 1;
  for (int64_t first = int64_t{blockIdx.x} * kWarpsInBlock; first < segments;
       first += int64_t{gridDim.x} * kWarpsInBlock) {
    const int64_t count = Least(kWarpsInBlock, segments - first);
    const auto segment_at = [&](int64_t i) {
      return Range{At(p.offsets, first + i), At(p.offsets, first + i + 1)};
    };
    if (const int64_t warp = threadIdx.x / kWarp; warp < count) {
      const Range own = segment_at(warp);
      if (own.end != own.begin && own.end - own.begin <= kLong) SoftmaxOf(p, own, false);
    }
    if (At(p.offsets, first + count) - At(p.offsets, first) <= kLong) continue;
    TENSORD_NO_UNROLL
    for (int64_t i = 0; i < count; ++i) {
      const Range segment = segment_at(i);
      if (segment.end - segment.begin > kLong) SoftmaxOf(p, segment, true);
    }
  }
}

__global__ void __launch_bounds__(kBlock, 2)
    Quantize(const __grid_constant__ QuantizeRowsParameters p) {
  if (Skipped(p.guard)) return;
  constexpr uint64_t kHalfNans = 0x7e007e00;  // The format's, which are not a GPU's own.
  const auto lane = static_cast<int>(threadIdx.x % kWarp);
  const int64_t code_bytes = CodeBytes(p.bits, p.width);
  const auto lower = [](float a, float b) { return b < a || std::isnan(b) ? b : a; };
  for (int64_t row = ThreadInGrid() / kWarp; row < p.rows; row += ThreadsInGrid() / kWarp) {
    const float* x = p.in + row * p.width;
    float lowest = p.width == 0 ? 0 : INFINITY;
    float highest = -lowest;
    for (int64_t i = lane; i < p.width; i += kWarp) {
      const float value = LoadReadOnly(x + i);
      lowest = lower(lowest, value);
      highest = fmaxf(highest, value);
    }
    lowest = JoinAll(false, lowest, lower);
    highest = JoinAll(false, highest, [](float a, float b) { return fmaxf(a, b); });
    const RowCoding coding = CodingFor(p.bits, lowest, highest);
    uint8_t* to = p.out + row * (code_bytes + TrailerBytes(p.bits));
    for (int64_t i = lane; i < code_bytes; i += kWarp) {
      uint32_t byte = coding.Code(LoadReadOnly(x + (p.bits == 8 ? i : 2 * i)));
      if (p.bits == 4) byte |= coding.Code(LoadReadOnly(x + 2 * i + 1)) << 4;
      Store(to + i, static_cast<uint8_t>(byte));
    }
    uint64_t trailer = PackTrailer(p.bits, coding.scaling);
    if (p.bits == 4 && std::isnan(coding.scaling.scale)) trailer = kHalfNans;
    if (lane < TrailerBytes(p.bits)) {
      Store(to + code_bytes + lane, static_cast<uint8_t>(trailer >> 8 * lane));
    }
  }
}

}  // namespace

const void* MoveSegmentsKernel(size_t word_bytes) {
  return VisitWord(word_bytes, []<typename W>(W) { return Entry<MoveRows<W>>(); });
}

const void* SegmentSoftmaxKernel() { return Entry<Softmax>(); }

const void* QuantizeRowsKernel() { return Entry<Quantize>(); }

}  // namespace tensord::cuda
