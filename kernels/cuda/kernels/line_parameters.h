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
  bool backwards;  // The last teams go first, to find in the cache what the launch before read.
};
inline constexpr int kLargestTeam = 1024;

// Which four neighbouring float32 elements are one item of the layout.
enum class Packing : uint8_t { kNone, kAlong, kAcross };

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
const void* FoldLinesKernel(DType dtype, JoinOp op, Packing packing);  // Products are not packed.

struct ArgLinesParameters {
  LineLayout layout;
  const std::byte* x;
  const int64_t* x_positions;  // If x holds the best of earlier chunks, theirs; else null.
  std::byte* y;                // May be null.
  int64_t* y_positions;
  ArgReduceAxis op;
  Guard guard;
};
const void* ArgLinesKernel(DType dtype, Packing packing);

// `carries` is [outer, chunks, inner] of Running, in the order of the scan, or null. If y is null,
// it takes the total of each chunk; otherwise each chunk starts from it. y may be x.
struct ScanLinesParameters {
  LineLayout layout;
  const std::byte* x;
  std::byte* y;
  std::byte* carries;
  ScanAxis op;
  bool joins_totals;  // The carries are still the totals, and a team joins those before its chunk.
  bool packed;        // The lines are rows of whole, aligned packs of four float32.
  Guard guard;
};
const void* ScanLinesKernel(DType dtype, JoinOp op);

// A row of several chunks takes two launches, with a summary of each chunk between them.
enum class HeldPass : uint8_t { kWhole, kSummarize, kFinish };

struct alignas(16) ChunkSummary {
  float shift;
  float first;  // Two sums over the shifted elements.
  float second;
};

// For the kernels in which each thread holds its share of a chunk, of 1, 4 or 8 packs of float32. A
// team is a warp's part or a whole block, and has a lane for each chunk of its row.
struct Holding {
  HeldPass pass;  // With the most packs it is kWhole, and a team is kBlock threads.
  bool packed;    // The lines are rows of whole packs, and all operands are aligned for those.
  ChunkSummary* summaries;
};
inline constexpr int kMostHeldPacks = 8;

// The plain kernels of these two take a line as one chunk, and read it three times.
struct SoftmaxParameters {
  LineLayout layout;
  Holding holding;
  const std::byte* x;
  std::byte* y;
  bool log;
  Guard guard;
};
const void* HeldSoftmaxKernel(int packs);
const void* DoubleSoftmaxKernel();

struct NormalizeParameters {
  LineLayout layout;
  Holding holding;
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
const void* HeldNormalizeKernel(int packs);  // kUnitLength only for kWhole.
const void* NormalizeKernel(DType dtype);

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_KERNELS_LINE_PARAMETERS_H_
