// The parameters of the kernels for segments, quantised rows and Nearest.
#ifndef TENSORD_KERNELS_CUDA_KERNELS_ROW_PARAMETERS_H_
#define TENSORD_KERNELS_CUDA_KERNELS_ROW_PARAMETERS_H_

#include "kernels/cuda/kernels/parameters.h"
#include "kernels/graph/primitives/line_math.h"
#include "kernels/graph/primitives/nearest.h"
#include "kernels/graph/primitives/ragged.h"

namespace tensord::cuda {

inline constexpr int kWarpsInBlock = kBlock / kWarp;

// GatherReduceKernel for work too little to hide the memory's latency. The common kinds keep twice
// as many rows in flight, with the same result, and need a group of at least that many threads.
const void* DeepGatherReduceKernel(DType dtype, int lanes, const GatherReduce& op);

struct MoveSegmentsParameters {
  MoveSegments op;
  Divisor length;  // For kPad.
  const std::byte* in;
  Indices offsets;
  const std::byte* fill;  // Or null.
  int element_bytes;
  std::byte* out;
  int64_t words;
  Divisor width;  // In words.
  Guard guard;
};
const void* MoveSegmentsKernel(size_t word_bytes);

// A warp takes a segment, and its block one that is long.
struct SegmentSoftmaxParameters {
  const float* in;
  Indices offsets;
  float* out;
  Guard guard;
};
const void* SegmentSoftmaxKernel();

// A warp takes a row.
struct QuantizeRowsParameters {
  const float* in;
  uint8_t* out;
  int64_t rows;
  int64_t width;
  int bits;
  Guard guard;
};
const void* QuantizeRowsKernel();

// One kernel gives each query a key for each row, which is lower for better rows; the next gives
// the last key of all to the rows that are left out; a sort finds the best; and the third turns
// their keys into scores. All pointers are at a batch's first query.
struct NearestParameters {
  // A block scores a row for each of its threads for many queries, or fewer rows for one or a few.
  static constexpr int kBlockSize = 128, kManyQueries = 32, kRowsForFew = 16, kFewQueries = 4;

  Metric metric;
  const std::byte* table;
  int64_t rows;
  int64_t width;
  const std::byte* queries;
  int64_t count;  // Of queries.
  bool aligned;   // Every row and query is aligned for a widest word of the scores' type.
  int64_t tiles;
  Divisor groups;  // Of queries.
  const int64_t* exclude;
  int64_t excluded;  // For each query.
  bool wide_keys;    // They have 8 bytes rather than 4.
  std::byte* keys;   // [count, rows].
  int64_t k;
  const std::byte* best;  // The sorted keys, [count, k].
  std::byte* scores;
  int64_t* ids;
  Guard guard;
};
// Float64 has only the kernel for few queries.
const void* ScoreRowsKernel(DType dtype, int queries);
const void* ExcludeRowsKernel();
const void* ListBestKernel(DType scores);

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_KERNELS_ROW_PARAMETERS_H_
