// The parameters of the kernels for segments, quantised rows and Nearest.
#ifndef TENSORD_KERNELS_CUDA_KERNELS_ROW_PARAMETERS_H_
#define TENSORD_KERNELS_CUDA_KERNELS_ROW_PARAMETERS_H_

#include "kernels/cuda/kernels/parameters.h"
#include "kernels/graph/primitives/nearest.h"
#include "kernels/graph/primitives/ragged.h"

namespace tensord::cuda {

inline constexpr int kWarpsInBlock = kBlock / kWarp;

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

// The table is cut into shards. A block lists the best rows of one shard for a few queries; then
// the lists are merged in pairs until each query has one. All pointers are at a batch's first
// query.
struct NearestParameters {
  static constexpr int kQueriesInBlock = 8;

  Metric metric;
  const std::byte* table;
  int64_t rows;
  int64_t width;
  const std::byte* queries;
  int64_t count;  // Of queries.
  const int64_t* exclude;
  int64_t excluded;  // For each query.
  int64_t shards;
  int64_t shard_rows;
  Neighbor* lists;  // [count, shards, length], the best first.
  int64_t length;
  Guard guard;
};
const void* NearestInShardsKernel(DType dtype);

struct MergeNeighborsParameters {
  const Neighbor* in;  // [lists, 2, length]; with `single`, [lists, length].
  int64_t length;
  bool single;
  int64_t lists;
  Divisor merged_length;  // At most what `in` holds for a list.
  Neighbor* out;          // Null for the last merge, which writes the step's outputs.
  Metric metric;
  bool wide;  // The scores are float64.
  std::byte* scores;
  int64_t* ids;
  Guard guard;
};
const void* MergeNeighborsKernel();

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_KERNELS_ROW_PARAMETERS_H_
