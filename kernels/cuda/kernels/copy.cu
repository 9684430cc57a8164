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
  TENSORD_UNROLL
  for (int n = 0; n < Tile<W>::kInFlight; ++n) {
    if (tile.Has(n)) Store(As<W>(part.out) + first + tile.Place(n), words[n]);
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
    int64_t offset[kInFlight] = {};
    TENSORD_UNROLL
    for (int n = 0; n < kInFlight; ++n) rest[n] = Least(first + n * kBlock, part.words - 1);
    TENSORD_NO_UNROLL
    for (int axis = part.first_axis; axis < part.end_axis; ++axis) {
      TENSORD_UNROLL
      for (int n = 0; n < kInFlight; ++n) {
        const int64_t outer = Divide(rest[n], p.axes[axis].size);
        offset[n] += (rest[n] - outer * p.axes[axis].size.value) * p.axes[axis].stride;
        rest[n] = outer;
      }
    }
    W words[kInFlight];
    TENSORD_UNROLL
    for (int n = 0; n < kInFlight; ++n) words[n] = LoadReadOnly(As<W>(part.in + offset[n]));
    TENSORD_UNROLL
    for (int n = 0; n < kInFlight; ++n) {
      if (first + n * kBlock < part.words) Store(As<W>(part.out) + first + n * kBlock, words[n]);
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

}  // namespace

const void* CopyRowsKernel(int capacity) {
  if (capacity == kFewParts) return Entry<CopyRows<kFewParts>>();
  return capacity == kSomeParts ? Entry<CopyRows<kSomeParts>>() : Entry<CopyRows<kManyParts>>();
}

const void* CopyStridedKernel() { return Entry<CopyStrided>(); }

}  // namespace tensord::cuda
