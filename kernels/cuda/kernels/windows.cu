// The common kinds of PoolWindows and Resample, for float32: all of an item's loads are in flight
// at once, and places within a plane have 32 bits.
#include "kernels/cuda/kernels/faults.cuh"
#include "kernels/cuda/kernels/spatial.h"

namespace tensord::cuda {
namespace {

struct Strip {
  TENSORD_DEVICE Strip(const Strips& strips, int rows, int64_t thread) {
    plane = Divide(thread, strips.per_plane);
    const auto rest = static_cast<uint32_t>(thread - plane * strips.per_plane.value);
    const uint32_t band = DivideSmall(rest, strips.columns);
    row = static_cast<int>(band) * rows;
    column = static_cast<int>(rest - band * static_cast<uint32_t>(strips.columns.value));
  }

  int64_t plane;
  int row;  // The first.
  int column;
};

// Up to kSide taps of one window along one axis.
template <int kSide>
struct Taps {
  TENSORD_DEVICE Taps(const Slide& axis, int o) {
    const int start = o * static_cast<int>(axis.stride) - static_cast<int>(axis.before);
    TENSORD_UNROLL
    for (int k = 0; k < kSide; ++k) {
      places[k] = start + k * static_cast<int>(axis.dilation);
      inside[k] = (k < static_cast<int>(axis.kernel)) &
                  (static_cast<uint32_t>(places[k]) < static_cast<uint32_t>(axis.size));
      count += inside[k] ? 1 : 0;
    }
  }

  int places[kSide];
  bool inside[kSide];
  int count = 0;
};

template <int kSide, bool kMax>
__global__ void __launch_bounds__(kBlock, 3)
    Pool(const __grid_constant__ StripParameters<PoolWindows> p) {
  if (Skipped(p.guard)) return;
  const PoolWindows& op = p.op;
  const auto width = static_cast<int>(op.columns.size);
  TENSORD_NO_UNROLL
  for (int64_t thread = ThreadInGrid(); thread < p.strips.count; thread += ThreadsInGrid()) {
    const Strip strip(p.strips, kPoolRows, thread);
    const float* x = Computed(p.at.In<float>(0) + strip.plane * op.rows.size * op.columns.size);
    const Taps<kSide> across(op.columns, strip.column);
    float values[kPoolRows][kSide * kSide];
    int counts[kPoolRows];
    TENSORD_UNROLL
    for (int r = 0; r < kPoolRows; ++r) {
      const Taps<kSide> down(op.rows, strip.row + r);
      counts[r] = op.pooling == Pooling::kMean
                      ? down.count * across.count
                      : static_cast<int>(op.rows.kernel * op.columns.kernel);
      TENSORD_UNROLL
      for (int k = 0; k < kSide * kSide; ++k) {
        values[r][k] = kMax ? -INFINITY : 0;
        if (down.inside[k / kSide] & across.inside[k % kSide]) {
          values[r][k] =
              LoadReadOnly(x + (down.places[k / kSide] * width + across.places[k % kSide]));
        }
      }
    }
    float* y = p.at.Out<float>(0) + (strip.plane * op.rows.count + strip.row) * op.columns.count +
               strip.column;
    TENSORD_UNROLL
    for (int r = 0; r < kPoolRows; ++r, y += op.columns.count) {
      float result = values[r][0];
      TENSORD_UNROLL
      for (int k = 1; k < kSide * kSide; ++k) {
        const float value = values[r][k];
        result = !kMax ? result + value : itemwise::Beats(value, result) ? value : result;
      }
      if (!kMax && op.pooling != Pooling::kSum) result /= static_cast<float>(counts[r]);
      if (strip.row + r < static_cast<int>(op.rows.count)) Store(y, result);
    }
  }
}

// Adds as Resample::Compute does, and so gives the same bits.
template <int kTaps>
__global__ void __launch_bounds__(kBlock, 4)
    Blend(const __grid_constant__ StripParameters<Resample> p) {
  if (Skipped(p.guard)) return;
  const Resample& op = p.op;
  const auto width = static_cast<int>(op.columns.size);
  const auto rows = static_cast<int>(op.rows.count);
  const auto columns = static_cast<int>(op.columns.count);
  TENSORD_NO_UNROLL
  for (int64_t thread = ThreadInGrid(); thread < p.strips.count; thread += ThreadsInGrid()) {
    const Strip strip(p.strips, kBlendRows, thread);
    const float* x = Computed(p.at.In<float>(0) + strip.plane * op.rows.size * op.columns.size);
    float across[kTaps];
    int places[kTaps];
    TENSORD_UNROLL
    for (int j = 0; j < kTaps; ++j) {
      across[j] = LoadReadOnly(p.at.In<float>(3) + (j * columns + strip.column));
      places[j] = LoadReadOnly(p.at.In<int32_t>(4) + (j * columns + strip.column));
    }
    float results[kBlendRows];
    TENSORD_UNROLL
    for (int r = 0; r < kBlendRows; ++r) {
      float sums[kTaps];
      TENSORD_UNROLL
      for (int i = 0; i < kTaps; ++i) {
        const int entry = i * rows + min(strip.row + r, rows - 1);
        const float down = LoadReadOnly(p.at.In<float>(1) + entry);
        const int line = LoadReadOnly(p.at.In<int32_t>(2) + entry) * width;
        TENSORD_UNROLL
        for (int j = 0; j < kTaps; ++j) {
          const float term = down * LoadReadOnly(x + (line + places[j]));
          sums[j] = i == 0 ? term : sums[j] + term;
        }
      }
      results[r] = across[0] * sums[0];
      TENSORD_UNROLL
      for (int j = 1; j < kTaps; ++j) results[r] += across[j] * sums[j];
    }
    float* y = p.at.Out<float>(0) + (strip.plane * rows + strip.row) * columns + strip.column;
    TENSORD_UNROLL
    for (int r = 0; r < kBlendRows; ++r) {
      if (strip.row + r < rows) Store(y + r * columns, results[r]);
    }
  }
}

}  // namespace

const void* SmallWindowsKernel(Pooling pooling, int64_t side) {
  if (pooling == Pooling::kMax) return side <= 2 ? Entry<Pool<2, true>>() : Entry<Pool<3, true>>();
  return side <= 2 ? Entry<Pool<2, false>>() : Entry<Pool<3, false>>();
}

const void* FewTapsKernel(int64_t taps) {
  return taps == 1 ? Entry<Blend<1>>() : Entry<Blend<2>>();
}

}  // namespace tensord::cuda
