// The parameters of the kernels of pooling, resampling, boxes and Fourier transforms. Free of
// Abseil.
#ifndef TENSORD_KERNELS_CUDA_KERNELS_SPATIAL_H_
#define TENSORD_KERNELS_CUDA_KERNELS_SPATIAL_H_

#include "kernels/cuda/kernels/parameters.h"
#include "kernels/graph/primitives/fourier.h"
#include "kernels/graph/primitives/pooling.h"
#include "kernels/graph/primitives/regions.h"
#include "kernels/graph/primitives/resampling.h"

namespace tensord::cuda {

// A thread takes an item. Neighbouring items lie side by side in the output.
template <typename P>
struct ItemParameters {
  P op;
  itemwise::Operands at;
  int64_t items;
  Guard guard;
};
// For each primitive of primitives/itemwise.h.
template <typename P>
const void* ItemKernel(DType dtype);

// A thread takes a strip: a few outputs, one below the other. Its neighbours take the next
// columns. Within a plane, every place that a strip may name fits an int.
inline constexpr int kPoolRows = 4, kBlendRows = 8;
struct Strips {
  int64_t count;
  Divisor per_plane;
  Divisor columns;
};
template <typename P>
struct StripParameters {
  P op;
  itemwise::Operands at;
  Strips strips;
  Guard guard;
};
// PoolWindows of float32 without positions, whose longer side has up to 3 taps.
const void* SmallWindowsKernel(Pooling pooling, int64_t side);
// Resample of float32 with 1 tap along both axes, or 2.
const void* FewTapsKernel(int64_t taps);

// A block takes one class of one image.
struct SuppressParameters {
  SuppressBoxes op;
  const float* boxes;
  const float* scores;
  int64_t* picks;
  uint64_t* ranks;  // Scratch, as many as the scores.
  int64_t lists;
  int64_t classes;
  int64_t count;
  int64_t limit;
  Guard guard;
};
const void* SuppressKernel();

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_KERNELS_SPATIAL_H_
