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
const void* PickKernel(size_t word_bytes, bool few);

struct CloneParameters {
  const std::byte* in;
  std::byte* out;
  int64_t words;
  Guard guard;
};
const void* CloneKernel(size_t word_bytes);

enum class Placing : uint8_t {
  kColumns,  // A thread takes one column of one slab, and walks along the axis.
  kSlabs,    // A warp walks through all the updates of one slab.
  kRows,     // A warp takes part of a row of updates, and searches the indices for its like.
  kSorted,   // The places are sorted, and one thread applies all the updates of each.
};

// Scatter, with y as [slabs, size, inner] items: elements, or packs of 16 bytes.
struct PlaceParameters {
  std::byte* y;
  const std::byte* updates;
  Indices indices;
  bool shared;  // Whether all slabs have the same indices.
  Combine combine;
  Placing way;
  int64_t threads;
  int64_t size;
  int64_t count;
  Divisor inner;
  Divisor width;     // How many columns one index serves: `inner` or 1.
  Divisor per_slab;  // How many indices a slab has.
  Divisor warps_per_row;
  // For kSorted: where in its slab each index points, in units of `width`, as int32 or int64; and
  // after the sort, which of the slab's indices that was.
  std::byte* places;
  bool wide_places;
  const int64_t* sources;
  Guard guard;
};
const void* ListPlacesKernel();
const void* PlaceKernel(DType dtype);
// Combines packs as float32.
const void* PlacePacksKernel();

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
