// The parameters of the kernels that pick and place elements. Free of Abseil.
#ifndef TENSORD_KERNELS_CUDA_KERNELS_MOVEMENT_PARAMETERS_H_
#define TENSORD_KERNELS_CUDA_KERNELS_MOVEMENT_PARAMETERS_H_

#include "kernels/cuda/kernels/parameters.h"
#include "kernels/graph/primitives/combine.h"

namespace tensord::cuda {

// Gather, with the output as [outer, count, inner] words. x's strides are in bytes.
struct PickParameters {
  const std::byte* x;
  int64_t x_strides[3];
  int64_t size;
  Indices indices;
  int64_t index_strides[3];
  std::byte* out;
  int64_t words;
  Divisor count;
  Divisor inner;
  Guard guard;
};
inline constexpr int kPicksInFlight = 4;
const void* PickKernel(size_t word_bytes);

// Does nothing if both are the same memory, which a replayed launch learns only from its pointers.
struct CloneParameters {
  const std::byte* in;
  std::byte* out;
  int64_t words;
  Guard guard;
};
const void* CloneKernel(size_t word_bytes);

// Where an index sends its updates within a slab, and which of the slab's indices it is.
struct alignas(16) Destination {
  int64_t place;
  int64_t source;
};

// A stable sort of each slab's destinations: first runs of kBlock, then merges of pairs of runs.
struct SortParameters {
  Indices indices;
  int64_t size;      // Of the axis that they index.
  Divisor lanes;     // The indices' inner size.
  Divisor per_slab;  // How many a slab has.
  Divisor runs_per_slab;
  int64_t runs;
  int64_t run;  // The length of the runs that are merged.
  const Destination* in;
  Destination* out;
  Guard guard;
};
const void* SortRunsKernel();
const void* MergeRunsKernel();

// With `sorted`, the thread of a destination's first update applies all of them. Without, a thread
// takes one column of one slab, and walks along the axis.
struct PlaceParameters {
  std::byte* y;
  const std::byte* updates;
  Indices indices;
  const Destination* sorted;
  bool shared;  // Whether all slabs have the same indices.
  Combine combine;
  int64_t threads;
  int64_t size;
  int64_t count;
  Divisor inner;
  Divisor width;     // How many columns one index serves: `inner` or 1.
  Divisor per_slab;  // How many indices a slab has.
  Guard guard;
};
const void* PlaceKernel(DType dtype);

// TruePositions: one kernel counts in each stretch of the mask, and the next writes.
struct TruePositionsParameters {
  const uint8_t* mask;
  int64_t size;
  int64_t stretch;  // A multiple of kMaskTile.
  int64_t stretches;
  int64_t* counts;
  int64_t* total;
  int64_t* positions;
  Guard guard;
};
inline constexpr int kMaskTile = 8 * kBlock;
const void* CountTrueKernel();
const void* ListTrueKernel();

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_KERNELS_MOVEMENT_PARAMETERS_H_
