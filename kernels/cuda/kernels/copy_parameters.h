// The parameters of the kernels of StridedCopy and Join. Free of Abseil.
#ifndef TENSORD_KERNELS_CUDA_KERNELS_COPY_PARAMETERS_H_
#define TENSORD_KERNELS_CUDA_KERNELS_COPY_PARAMETERS_H_

#include "kernels/cuda/kernels/parameters.h"

namespace tensord::cuda {

// Strides are in bytes.
struct CopyAxis {
  Divisor size;
  int64_t in;
  int64_t out;
};

// Evenly spaced rows, which is what a split reads and a concat writes. Sizes are in words.
struct RowsPart {
  const std::byte* in;
  std::byte* out;
  int64_t words;
  int64_t gap;  // From the end of one row of `in` to the start of the next.
  int64_t out_gap;
  Divisor width;
  int64_t tiles_per_band;  // With kBandFractionBits.
  uint32_t first_block;    // Within a band.
  uint32_t word_bytes : 8;
  // Long rows of words of 1 or 2 bytes are stored in packs, if this is not 0. Then `width` and
  // `words` count the aligned packs that rows may touch, and the gaps are whole strides.
  uint32_t row_words : 24;
};
inline constexpr int kWordsInPack = 8;
inline constexpr int kPacksInFlight = 2;
inline constexpr int kBandFractionBits = 16;

// A band is the same share of every part. Blocks go band by band, so that narrow parts find in the
// cache the lines that they share.
template <int kCapacity>
struct CopyRowsParameters {
  int64_t blocks;
  Divisor blocks_per_band;
  Guard guard;
  int count;
  RowsPart parts[kCapacity];
};
// Parameters are copied at every launch, so there are three sizes; the last fills CUDA's 32 KiB.
inline constexpr int kFewParts = 4, kSomeParts = 48, kManyParts = 400;
// `few` only for kFewParts, none of them in packs.
const void* CopyRowsKernel(int capacity, bool few);

// Any other strides; the grid's y is the part.
struct CopyStridedParameters {
  static constexpr int kMaxParts = 16, kMaxAxes = 80;

  struct Part {
    const std::byte* in;
    std::byte* out;
    int64_t words;
    uint16_t first_axis;  // The innermost.
    uint16_t end_axis;
    uint32_t word_bytes;
  };

  Guard guard;
  Part parts[kMaxParts];
  CopyAxis axes[kMaxAxes];
};
// `near` if no stride is negative and no offset reaches 2^31; `few` only then.
const void* CopyStridedKernel(bool near, bool few);

// Planes whose rows are contiguous in `in` and whose columns are in `out`. A block moves a square
// tile through shared memory, so that both its loads and its stores are coalesced.
struct TransposeParameters {
  static constexpr int kSmallSide = 32, kLargeSide = 64, kMaxAxes = 16;

  const std::byte* in;
  std::byte* out;
  int64_t rows;
  int64_t columns;
  int64_t row_stride;     // Of `in`, in words.
  int64_t column_stride;  // Of `out`.
  int64_t tiles;
  Divisor across;  // How many tiles a plane has each way.
  Divisor down;
  int rank;  // Of the axes along which the planes lie.
  CopyAxis axes[kMaxAxes];
  Guard guard;
};
// The large side is for words of up to 4 bytes.
const void* TransposeKernel(size_t word_bytes, int side);

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_KERNELS_COPY_PARAMETERS_H_
