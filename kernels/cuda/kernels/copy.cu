#include "kernels/cuda/kernels/copy_parameters.h"
#include "kernels/cuda/kernels/faults.cuh"

namespace tensord::cuda {
namespace {

template <typename W, bool kFew>
TENSORD_DEVICE void CopyTile(const RowsPart& part, int64_t index) {
  using Words = Tile<W, kFew ? 1 : WordsInFlight(sizeof(W))>;
  const int64_t first = index * Words::kWords;
  if (first >= part.words) return;
  const Words tile(first, part.words, part.width);
  const W* in = As<W>(part.in) + first + tile.first_row() * part.gap;
  W words[Words::kInFlight];
  TENSORD_UNROLL
  for (int n = 0; n < Words::kInFlight; ++n) {
    words[n] = LoadReadOnly(in + (tile.Source(n) + tile.RowsAhead(n) * part.gap));
  }
  W* out = As<W>(part.out) + first + tile.first_row() * part.out_gap;
  TENSORD_UNROLL
  for (int n = 0; n < Words::kInFlight; ++n) {
    if (tile.Has(n)) Store(out + (tile.Place(n) + tile.RowsAhead(n) * part.out_gap), words[n]);
  }
}

// A thread gathers the words of an aligned pack of the output; the cache joins those loads.
template <typename W>
TENSORD_DEVICE void CopyTileInPacks(const RowsPart& part, int64_t index) {
  using Words = Pack<W, kWordsInPack>;
  using PackTile = Tile<Words, kPacksInFlight>;
  const int64_t first = index * PackTile::kWords;
  if (first >= part.words) return;
  const PackTile tile(first, part.words, part.width);
  const uint32_t width = part.row_words;
  W words[kPacksInFlight][kWordsInPack] = {};
  W* to[kPacksInFlight];
  uint32_t columns[kPacksInFlight];  // Of a pack's first word, which may lie before its row.
  TENSORD_UNROLL
  for (int n = 0; n < kPacksInFlight; ++n) {
    const int64_t row = tile.first_row() + tile.RowsAhead(n);
    W* out = As<W>(part.out) + row * part.out_gap;
    const auto early =
        static_cast<int>(reinterpret_cast<uintptr_t>(out) / sizeof(W) % kWordsInPack);
    const int column = static_cast<int>(tile.Column(n)) * kWordsInPack - early;
    columns[n] = tile.Has(n) ? column : width;
    to[n] = out + column;
    const W* from = Computed(As<W>(part.in) + row * part.gap + column);
    TENSORD_UNROLL
    for (int i = 0; i < kWordsInPack; ++i) {
      if (columns[n] + i < width) words[n][i] = LoadReadOnly(from + i);
    }
  }
  TENSORD_UNROLL
  for (int n = 0; n < kPacksInFlight; ++n) {
    if (columns[n] <= width - kWordsInPack) {
      Words pack;
      TENSORD_UNROLL
      for (int i = 0; i < kWordsInPack; ++i) pack.lanes[i] = words[n][i];
      Store(reinterpret_cast<Words*>(to[n]), pack);
      continue;
    }
    TENSORD_UNROLL
    for (int i = 0; i < kWordsInPack; ++i) {
      if (columns[n] + i < width) Store(to[n] + i, words[n][i]);
    }
  }
}

template <typename W, bool kFew>
TENSORD_DEVICE void CopySmallWords(const RowsPart& part, int64_t index) {
  if (!kFew && part.row_words != 0) return CopyTileInPacks<W>(part, index);
  CopyTile<W, kFew>(part, index);
}

template <int kCapacity, bool kFew = false>
__global__ void __launch_bounds__(kBlock, 6)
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
      case 16: CopyTile<Word<16>, kFew>(part, tile); break;
      case 8: CopyTile<Word<8>, kFew>(part, tile); break;
      case 4: CopyTile<Word<4>, kFew>(part, tile); break;
      case 2: CopySmallWords<Word<2>, kFew>(part, tile); break;
      default: CopySmallWords<Word<1>, kFew>(part, tile); break;
    }
  }
}

template <typename W, typename Offset, int kInFlight>
TENSORD_DEVICE void CopyStridedPart(const CopyStridedParameters& p,
                                    const CopyStridedParameters::Part& part) {
  constexpr int64_t kTile = int64_t{kBlock} * kInFlight;
  const auto last = static_cast<Offset>(part.words - 1);
  for (int64_t tile = blockIdx.x * kTile; tile < part.words; tile += gridDim.x * kTile) {
    const Offset first = static_cast<Offset>(tile) + threadIdx.x;
    Offset rest[kInFlight];
    Offset in[kInFlight] = {};
    Offset out[kInFlight] = {};
    TENSORD_UNROLL
    for (int n = 0; n < kInFlight; ++n)
      rest[n] = first + n * kBlock < last ? first + n * kBlock : last;
    TENSORD_NO_UNROLL
    for (int number = part.first_axis; number < part.end_axis; ++number) {
      const CopyAxis& axis = p.axes[number];
      TENSORD_UNROLL
      for (int n = 0; n < kInFlight; ++n) {
        const Offset outer =
            sizeof(Offset) == 4 ? DivideSmall(rest[n], axis.size) : Divide(rest[n], axis.size);
        const Offset position = rest[n] - outer * static_cast<Offset>(axis.size.value);
        in[n] += position * static_cast<Offset>(axis.in);
        out[n] += position * static_cast<Offset>(axis.out);
        rest[n] = outer;
      }
    }
    W words[kInFlight];
    TENSORD_UNROLL
    for (int n = 0; n < kInFlight; ++n) words[n] = LoadReadOnly(As<W>(part.in + in[n]));
    TENSORD_UNROLL
    for (int n = 0; n < kInFlight; ++n) {
      if (first + n * kBlock <= last) Store(As<W>(part.out + out[n]), words[n]);
    }
  }
}

template <typename Offset, int kInFlight>
__global__ void __launch_bounds__(kBlock, 3)
    CopyStrided(const __grid_constant__ CopyStridedParameters p) {
  if (Skipped(p.guard)) return;
  constexpr int kWide = kInFlight < 4 ? kInFlight : 4;
  const CopyStridedParameters::Part& part = p.parts[blockIdx.y];
  switch (part.word_bytes) {
    case 16: return CopyStridedPart<Word<16>, Offset, kWide>(p, part);
    case 8: return CopyStridedPart<Word<8>, Offset, kWide>(p, part);
    case 4: return CopyStridedPart<Word<4>, Offset, kInFlight>(p, part);
    case 2: return CopyStridedPart<Word<2>, Offset, kInFlight>(p, part);
    default: return CopyStridedPart<Word<1>, Offset, kInFlight>(p, part);
  }
}

template <typename W, int kSide>
__global__ void __launch_bounds__(kBlock, 4)
    Transpose(const __grid_constant__ TransposeParameters p) {
  constexpr int kAtOnce = kBlock / kSide;
  if (Skipped(p.guard)) return;
  // One bank more in each row spreads a column over all the banks.
  constexpr int kSpare = sizeof(W) < 4 ? 4 / sizeof(W) : 1;
  auto& square = Shared<Pack<Pack<W, kSide + kSpare>, kSide>>().lanes;
  const auto lane = static_cast<int>(threadIdx.x % kSide);
  const auto line = static_cast<int>(threadIdx.x / kSide);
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
    const auto rows = static_cast<int>(Least(p.rows - row, kSide));
    const auto columns = static_cast<int>(Least(p.columns - column, kSide));
    const W* from = As<W>(in) + (row + line) * p.row_stride + column + lane;
    const int loads = lane < columns ? rows - line : 0;
    W words[kSide / kAtOnce] = {};
    TENSORD_UNROLL
    for (int n = 0; n < kSide / kAtOnce; ++n, from = Computed(from + kAtOnce * p.row_stride)) {
      if (n * kAtOnce < loads) words[n] = LoadReadOnly(from);
    }
    TENSORD_UNROLL
    for (int n = 0; n < kSide / kAtOnce; ++n) square[line + n * kAtOnce].lanes[lane] = words[n];
    __syncthreads();
    W* to = As<W>(out) + (column + line) * p.column_stride + row + lane;
    const int stores = lane < rows ? columns - line : 0;
    TENSORD_UNROLL
    for (int n = 0; n < kSide / kAtOnce; ++n, to += kAtOnce * p.column_stride) {
      const W word = square[lane].lanes[line + n * kAtOnce];
      if (n * kAtOnce < stores) Store(to, word);
    }
    __syncthreads();
  }
}

}  // namespace

const void* TransposeKernel(size_t word_bytes, int side) {
  return VisitWord(word_bytes, [&]<typename W>(W) {
    constexpr int kLarge = TransposeParameters::kLargeSide;
    if constexpr (sizeof(W) <= 4) {
      if (side == kLarge) return Entry<Transpose<W, kLarge>>();
    }
    return Entry<Transpose<W, TransposeParameters::kSmallSide>>();
  });
}

const void* CopyRowsKernel(int capacity, bool few) {
  if (few) return Entry<CopyRows<kFewParts, true>>();
  if (capacity == kFewParts) return Entry<CopyRows<kFewParts>>();
  return capacity == kSomeParts ? Entry<CopyRows<kSomeParts>>() : Entry<CopyRows<kManyParts>>();
}

const void* CopyStridedKernel(bool near, bool few) {
  if (!near) return Entry<CopyStrided<int64_t, 4>>();
  return few ? Entry<CopyStrided<uint32_t, 1>>() : Entry<CopyStrided<uint32_t, 8>>();
}

}  // namespace tensord::cuda
