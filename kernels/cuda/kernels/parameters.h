// Each kernel's parameters, and the functions that choose among its instances. Free of Abseil.
//
// Every kernel loops over its work by the size of its grid, so any grid gives the same result.
// Data movement is typed by the word: the widest access, up to 16 bytes, that the alignment allows.
#ifndef TENSORD_KERNELS_CUDA_KERNELS_PARAMETERS_H_
#define TENSORD_KERNELS_CUDA_KERNELS_PARAMETERS_H_

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/kernel.h"
#include "kernels/graph/primitives/affine.h"
#include "kernels/graph/primitives/copy.h"
#include "kernels/graph/primitives/rows.h"

namespace tensord::cuda {

inline constexpr int kBlock = 256;
inline constexpr int kWidestWord = 16;

// How many words a thread loads before it stores the first.
TENSORD_HOST_DEVICE constexpr int WordsInFlight(size_t word_bytes) {
  return word_bytes >= 8 ? 4 : 8;
}
// What a block moves at a time.
TENSORD_HOST_DEVICE constexpr int TileWords(size_t word_bytes) {
  return kBlock * WordsInFlight(word_bytes);
}
// Up to here, a GPU has a thread for every word, and one each ends sooner. Kernels that are given
// `few` take tiles of kBlock words.
inline constexpr int64_t kFewWords = int64_t{1} << 17;
inline constexpr int kLargestTile = TileWords(1);

// Divides any number below 2^63 by `value`, with a multiplication.
struct Divisor {
  int64_t value;
  uint64_t magic;
  uint32_t shift;
  uint32_t tile_magic;  // 2^31 / min(value, kLargestTile), rounded up.
};

struct Guard {
  FaultSlot slot;
  int step;
};

// Ids or offsets.
struct Indices {
  const std::byte* data;
  int64_t count;
  bool wide;  // int64 rather than int32.
};

// Affine and Convert. After `head` elements, `out` is aligned for a pack.
struct MapParameters {
  const std::byte* in;
  std::byte* out;
  int64_t count;
  int head;
  bool in_aligned;  // And so is `in`.
  Affine affine;
  Guard guard;
};
inline constexpr int kMapPacksInFlight = 2;
// The elements in a pack: a widest word of the larger type.
TENSORD_HOST_DEVICE constexpr int MapLanes(size_t in_bytes, size_t out_bytes) {
  return static_cast<int>(kWidestWord / (in_bytes > out_bytes ? in_bytes : out_bytes));
}
const void* AffineKernel(DType dtype, const Affine& affine);
const void* ConvertKernel(DType from, DType to);

// Ids, and the rows that they choose from.
struct Lookup {
  const std::byte* table;
  int64_t rows;
  Indices ids;
  Padding padding;  // Its id is -1 unless it is enabled.
};

struct GatherRowsParameters {
  Lookup lookup;
  std::byte* out;
  int64_t words;
  Divisor width;  // In words.
  Guard guard;
};
const void* GatherRowsKernel(size_t word_bytes, bool few);

struct PadSegmentsParameters {
  const std::byte* values;
  int64_t total;  // Of values.
  Indices offsets;
  std::byte* out;
  int64_t words;
  Divisor width;  // In words.
  Guard guard;
};
// `few` only for the widest words.
const void* PadSegmentsKernel(size_t element_bytes, size_t word_bytes, bool few);

// All that is left of a step whose output is empty. It may have no ids, or no offsets.
struct CheckIndicesParameters {
  Lookup lookup;
  Indices offsets;
  int64_t total;
  bool exact_end;
  Guard guard;
};
const void* CheckIndicesKernel();

// A bag of more than `length` ids is reduced in pieces. Piece k belongs to the long bag, if any,
// that holds id k * length, and runs from there to the next piece or the bag's end; a bag's first
// piece also takes the ids before it. A second kernel joins the pieces in order.
struct Pieces {
  int64_t count;  // 0 if no bag can be long.
  int64_t length;
  int64_t* bags;        // For a bag's first piece, the bag; otherwise -1.
  int64_t* rows;        // How many of its ids are not padding; 1 for a plain sum.
  std::byte* partials;  // [count, width], of 4 bytes for floats up to float32, else of 8.
};

struct GatherReduceParameters {
  Lookup lookup;      // Without `ids.data`, the ids are 0, 1, 2 and so on.
  int64_t row_bytes;  // Of the table.
  int bits;
  bool padding_counts;
  Indices offsets;  // None if every bag has `bag_length` ids.
  int64_t bag_length;
  int64_t bags;
  const std::byte* weights;  // Or null.
  std::byte* out;
  int64_t width;
  // A group of 2^group_shift threads, which is a warp or part of one, takes a bag or a piece. Each
  // thread reduces one pack of columns, so a wide row is shared among several groups.
  int64_t packs;  // In a row.
  Divisor groups_per_row;
  int group_shift;
  Reduction reduction;
  Pieces pieces;
  Guard guard;
};
inline constexpr int kReduceBlock = 128;
inline constexpr int kWarp = 32;
inline constexpr int kRowsInFlight = 4;  // Also the smallest group.
// The most columns that a thread can take, if rows are aligned to `word_bytes`.
int GatherReduceLanes(DType dtype, size_t word_bytes);
const void* GatherReduceKernel(DType dtype, int lanes, const GatherReduce& op);

// The fewest columns that a block takes at a time; the grid's y shares them out.
inline constexpr int kJoinColumns = 8;
const void* JoinPiecesKernel(DType dtype);

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_KERNELS_PARAMETERS_H_
