// The parameters of the kernels that sort. Free of Abseil.
#ifndef TENSORD_KERNELS_CUDA_KERNELS_SORT_PARAMETERS_H_
#define TENSORD_KERNELS_CUDA_KERNELS_SORT_PARAMETERS_H_

#include "kernels/cuda/kernels/parameters.h"
#include "kernels/graph/primitives/line_math.h"

namespace tensord::cuda {

// A sort keeps items of twice an element's size: the key and the position. The `length` items of a
// row are cut into runs of `span`, of which only the best `kept`, in order, are stored.
struct SortedRuns {
  std::byte* items;  // Null for the last round, whose one run a row is the result.
  int64_t length;
  int64_t span;
  int64_t kept;
  int64_t row_items;  // That are stored.
  Divisor count;      // In a row.
};

// The first kernel makes runs of x, or of the items of `from` if there are any. The second merges
// the runs of `from` in pairs.
struct SortRowsParameters {
  const std::byte* x;
  std::byte* values;
  int64_t* positions;  // May be null.
  int64_t rows;
  int64_t length;
  KeyCode<uint32_t> narrow_code;  // Whichever fits the elements.
  KeyCode<uint64_t> wide_code;
  SortedRuns from;
  SortedRuns to;
  // For the first kernel: a run is 2^team_shift threads' items. If it `selects`, that is a block.
  int team_shift;
  bool selects;
  Divisor parts;  // For the others: the blocks that share a run.
  // A pass of the radix sort goes from one run a row to another.
  int digit_shift;
  int64_t* digit_counts;  // [rows, kDigits, parts], which are scanned between its two kernels.
  Guard guard;
};
inline constexpr int kSortedByThread = 8;
// What a block sorts: at least the first, and at most 32 KiB of items.
inline constexpr int kSmallSortTile = 1024;
TENSORD_HOST_DEVICE constexpr int LargeSortTile(size_t element_bytes) {
  return element_bytes == 4 ? 4096 : 2048;
}
inline constexpr int kMergeTile = kBlock * kSortedByThread;
const void* SortTilesKernel(size_t element_bytes, int tile);
const void* MergeRowRunsKernel(size_t element_bytes);

inline constexpr int kDigitBits = 8, kDigits = 1 << kDigitBits;
inline constexpr int kRadixBlock = 512, kRadixTile = kRadixBlock * kSortedByThread;
const void* CountDigitsKernel();
const void* MoveByDigitKernel();

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_KERNELS_SORT_PARAMETERS_H_
