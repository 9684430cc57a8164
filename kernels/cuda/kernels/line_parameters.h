// The parameters of the kernels that work along an axis. Free of Abseil.
#ifndef TENSORD_KERNELS_CUDA_KERNELS_LINE_PARAMETERS_H_
#define TENSORD_KERNELS_CUDA_KERNELS_LINE_PARAMETERS_H_

#include "kernels/cuda/kernels/parameters.h"
#include "kernels/graph/primitives/line_math.h"

namespace tensord::cuda {

// How many elements of its line a thread loads at a time.
inline constexpr int kLineLoads = 4;

// An [outer, length, inner] operand, shared out among teams. A team is 2^team_shift neighbouring
// threads of a block, and takes one chunk of 2^column_shift neighbouring lines. The column is the
// low bits of a thread's number, so that loads coalesce whether the lines are rows or columns; the
// next bits are its lane along the line.
struct LineLayout {
  int64_t length;
  int64_t inner;
  int64_t teams;
  Divisor tiles;   // Teams across `inner`.
  Divisor chunks;  // And along `length`.
  int chunk;
  int column_shift;
  int team_shift;
};

// Gives one result for each chunk: y is [outer, chunks, inner].
struct FoldLinesParameters {
  LineLayout layout;
  const std::byte* x;
  std::byte* y;
  JoinOp op;
  Summand summand;
  int64_t divisor;  // For floats, unless it is 0.
  Guard guard;
};
const void* FoldLinesKernel(DType dtype);

struct ArgLinesParameters {
  LineLayout layout;
  const std::byte* x;
  const int64_t* x_positions;  // If x holds the best of earlier chunks, theirs; else null.
  std::byte* y;                // May be null.
  int64_t* y_positions;
  ArgReduceAxis op;
  Guard guard;
};
const void* ArgLinesKernel(DType dtype);

// `carries` is [outer, chunks, inner] of Running, in the order of the scan, or null. If y is null,
// it takes the total of each chunk; otherwise each chunk starts from it. y may be x.
struct ScanLinesParameters {
  LineLayout layout;
  const std::byte* x;
  std::byte* y;
  std::byte* carries;
  ScanAxis op;
  Guard guard;
};
const void* ScanLinesKernel(DType dtype, JoinOp op);

// In these two, a line is one chunk.
struct SoftmaxParameters {
  LineLayout layout;
  const std::byte* x;
  std::byte* y;
  bool log;
  Guard guard;
};
const void* SoftmaxKernel(DType dtype);

struct NormalizeParameters {
  LineLayout layout;
  const std::byte* x;
  const std::byte* scale;  // These two may be null.
  const std::byte* bias;
  std::byte* y;
  std::byte* mean;  // And these two.
  std::byte* inverse_deviation;
  int64_t channels;
  Divisor groups;
  Divisor span;  // The elements of a row that share a channel.
  NormalizeRows op;
  Guard guard;
};
const void* NormalizeKernel(DType dtype);

// A sort keeps items of twice an element's size: the key and the position. Each row is cut into
// runs of `span` elements, of which only the best `kept` items, in order, are stored.
struct SortedRuns {
  std::byte* items;  // Null for the last round, whose one run a row is the result.
  int64_t span;
  int64_t kept;
  int64_t row_items;
  Divisor count;  // In a row.
};

// The first kernel sorts runs in shared memory, by tiles; the second merges them in pairs.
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
  int span_shift;  // For the first kernel: to.span is this power of two.
  Divisor parts;   // For the second: the threads that share a run.
  Guard guard;
};
inline constexpr int kSortTile = 2048;
inline constexpr int kMergedByThread = 8;
const void* SortTilesKernel(size_t element_bytes);
const void* MergeRowRunsKernel(size_t element_bytes);

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_KERNELS_LINE_PARAMETERS_H_
