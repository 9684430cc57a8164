#include "kernels/cuda/kernels/copy_parameters.h"
#include "kernels/cuda/kernels/faults.cuh"

namespace tensord::cuda {
namespace {

template <typename W>
TENSORD_DEVICE void CopyTile(const RowsPart& part, int64_t index) {
  const int64_t first = index * Tile<W>::kWords;
  if (first >= part.words) return;
  const Tile<W> tile(first, part.words, part.width);
  const W* in = As<W>(part.in) + first + tile.first_row() * part.gap;
  W words[Tile<W>::kInFlight];
  TENSORD_UNROLL
  for (int n = 0; n < Tile<W>::kInFlight; ++n) {
    words[n] = LoadReadOnly(in + (tile.Source(n) + tile.RowsAhead(n) * part.gap));
  }
  W* out = As<W>(part.out) + first + tile.first_row() * part.out_gap;
  TENSORD_UNROLL
  for (int n = 0; n < Tile<W>::kInFlight; ++n) {
    if (tile.Has(n)) Store(out + (tile.Place(n) + tile.RowsAhead(n) * part.out_gap), words[n]);
  }
}

template <int kCapacity>
__global__ void __launch_bounds__(kBlock)
    CopyRows(const __grid_constant__ CopyRowsParameters<kCapacity> p) {
  if (Skipped(p.guard)) return;
  for (int64_t block = blockIdx.x; block < p.blocks; block += gridDim.x) {
    const int64_t band = Divide(block, p.blocks_per_band);
    const auto in_band = static_cast<uint32_t>(block - band * p.blocks_per_band.value);
    int low = 0;
    for (int high = p.count; high - low > 1;) {
      const int middle = (low + high) / 2;
      if (p.parts[middle].first_block <= in_band) {
        low = middle;
      } else {
        high = middle;
      }
    }
    const RowsPart& part = p.parts[low];
    const int64_t tile =
        ((band * part.tiles_per_band) >> kBandFractionBits) + (in_band - part.first_block);
    if (tile >= ((band + 1) * part.tiles_per_band) >> kBandFractionBits) continue;
    switch (part.word_bytes) {
      case 16: CopyTile<Word<16>>(part, tile); break;
      case 8: CopyTile<Word<8>>(part, tile); break;
      case 4: CopyTile<Word<4>>(part, tile); break;
      case 2: CopyTile<Word<2>>(part, tile); break;
      default: CopyTile<Word<1>>(part, tile); break;
    }
  }
}

template <typename W>
TENSORD_DEVICE void CopyStridedPart(const CopyStridedParameters& p,
                                    const CopyStridedParameters::Part& part) {
  constexpr int kInFlight = WordsInFlight(kWidestWord);
  constexpr int64_t kTile = TileWords(kWidestWord);
  for (int64_t first = blockIdx.x * kTile + threadIdx.x; first < part.words;
       first += gridDim.x * kTile) {
    int64_t rest[kInFlight];
    int64_t in[kInFlight] = {};
    int64_t out[kInFlight] = {};
    TENSORD_UNROLL
    for (int n = 0; n < kInFlight; ++n) rest[n] = Least(first + n * kBlock, part.words - 1);
    TENSORD_NO_UNROLL
    for (int axis = part.first_axis; axis < part.end_axis; ++axis) {
      TENSORD_UNROLL
      for (int n = 0; n < kInFlight; ++n) {
        const int64_t outer = Divide(rest[n], p.axes[axis].size);
        const int64_t position = rest[n] - outer * p.axes[axis].size.value;
        in[n] += position * p.axes[axis].in;
        out[n] += position * p.axes[axis].out;
        rest[n] = outer;
      }
    }
    W words[kInFlight];
    TENSORD_UNROLL
    for (int n = 0; n < kInFlight; ++n) words[n] = LoadReadOnly(As<W>(part.in + in[n]));
    TENSORD_UNROLL
    for (int n = 0; n < kInFlight; ++n) {
      if (first + n * kBlock < part.words) Store(As<W>(part.out + out[n]), words[n]);
    }
  }
}

__global__ void __launch_bounds__(kBlock)
    CopyStrided(const __grid_constant__ CopyStridedParameters p) {
  if (Skipped(p.guard)) return;
  const CopyStridedParameters::Part& part = p.parts[blockIdx.y];
  switch (part.word_bytes) {
    case 16: return CopyStridedPart<Word<16>>(p, part);
    case 8: return CopyStridedPart<Word<8>>(p, part);
    case 4: return CopyStridedPart<Word<4>>(p, part);
    case 2: return CopyStridedPart<Word<2>>(p, part);
    default: return CopyStridedPart<Word<1>>(p, part);
  }
}

template <typename W>
__global__ void __launch_bounds__(kBlock) Transpose(const __grid_constant__ TransposeParameters p) {
  constexpr int kSide = TransposeParameters::kSide, kAtOnce = kBlock / kSide;
  if (Skipped(p.guard)) return;
  // One word more in each row spreads a column over all the banks.
  auto& square = Shared<Pack<Pack<W, kSide + 1>, kSide>>().lanes;
  const uint32_t lane = threadIdx.x % kSide;
  const uint32_t line = threadIdx.x / kSide;
  for (int64_t tile = blockIdx.x; tile < p.tiles; tile += gridDim.x) {
    const int64_t band = Divide(tile, p.across);
    int64_t rest = Divide(band, p.down);
    const int64_t column = (tile - band * p.across.value) * kSide;
    const int64_t row = (band - rest * p.down.value) * kSide;
    const std::byte* in = p.in;
    std::byte* out = p.out;
    TENSORD_NO_UNROLL
    for (int axis = 0; axis < p.rank; ++axis) {
      const int64_t outer = Divide(rest, p.axes[axis].size);
      const int64_t position = rest - outer * p.axes[axis].size.value;
      in += position * p.axes[axis].in;
      out += position * p.axes[axis].out;
      rest = outer;
    }
    // Past an edge the last word is loaded again, so that a load needs no branch.
    const W* from = As<W>(in) + Least(column + lane, p.columns - 1);
    W words[kSide / kAtOnce];
    TENSORD_UNROLL
    for (int n = 0; n < kSide / kAtOnce; ++n) {
      words[n] = LoadReadOnly(from + Least(row + line + n * kAtOnce, p.rows - 1) * p.row_stride);
    }
    TENSORD_UNROLL
    for (int n = 0; n < kSide / kAtOnce; ++n) square[line + n * kAtOnce].lanes[lane] = words[n];
    __syncthreads();
    TENSORD_UNROLL
    for (int n = 0; n < kSide / kAtOnce; ++n) {
      const uint32_t i = line + n * kAtOnce;
      if (row + lane < p.rows && column + i < p.columns) {
        Store(As<W>(out) + (column + i) * p.column_stride + row + lane, square[lane].lanes[i]);
      }
    }
    __syncthreads();
  }
}

}  // namespace

const void* TransposeKernel(size_t word_bytes) {
  return VisitWord(word_bytes, []<typename W>(W) { return Entry<Transpose<W>>(); });
}

const void* CopyRowsKernel(int capacity) {
  if (capacity == kFewParts) return Entry<CopyRows<kFewParts>>();
  return capacity == kSomeParts ? Entry<CopyRows<kSomeParts>>() : Entry<CopyRows<kManyParts>>();
}

const void* CopyStridedKernel() { return Entry<CopyStrided>(); }

}  // namespace tensord::cuda
