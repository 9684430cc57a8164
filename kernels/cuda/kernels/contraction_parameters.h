// The parameters of the plain contraction kernels. Free of Abseil. Strides are in elements.
#ifndef TENSORD_KERNELS_CUDA_KERNELS_CONTRACTION_PARAMETERS_H_
#define TENSORD_KERNELS_CUDA_KERNELS_CONTRACTION_PARAMETERS_H_

#include "kernels/cuda/kernels/parameters.h"
#include "kernels/graph/primitives/contraction.h"

namespace tensord::cuda {

// A block computes a square of results with this side.
inline constexpr int kProductTile = 64;
// How many axes may come beside the two that a product or a convolution has anyway.
inline constexpr int kMostOuterAxes = 14;

// [m, k] times [k, n], several times over, as tiles of the results.
struct ProductTiles {
  int64_t m;
  int64_t n;
  int64_t k;
  Divisor across;
  Divisor down;
  int64_t count;
};

struct StridedMatrix {
  const std::byte* data;
  int64_t row_stride;
  int64_t column_stride;
};

struct MatrixProductParameters {
  struct BatchAxis {
    Divisor size;
    int64_t x_stride;
    int64_t y_stride;
    int64_t addend_stride;
  };

  ProductTiles tiles;
  StridedMatrix x;
  StridedMatrix y;
  StridedMatrix addend;  // Its data may be null.
  std::byte* out;
  double alpha;
  DType dtype;
  Epilogue epilogue;
  int rank;
  BatchAxis axes[kMostOuterAxes];  // The innermost first.
  Guard guard;
};
const void* MatrixProductKernel(DType dtype);

// For each group, the product of its weights [filters, channels * taps] and the patches
// [channels * taps, batch * places], which are read from x as they are needed.
struct ConvolutionParameters {
  struct Axis {
    Divisor places;  // Of the output.
    Divisor kernel;
    Divisor stride;
    int64_t size;  // Of x.
    int64_t dilation;
    int64_t pad;
  };

  ProductTiles tiles;
  const std::byte* x;
  const std::byte* w;
  const std::byte* bias;    // May be null.
  const std::byte* addend;  // Like out; or null.
  std::byte* out;
  int64_t groups;
  int64_t channels;  // Of one group.
  int64_t plane;     // The elements of one channel of x.
  Divisor places;
  Divisor taps;
  DType dtype;
  Epilogue epilogue;
  bool transposed;
  bool channels_last;
  int rank;
  Axis axes[kMostOuterAxes];  // The innermost first.
  Guard guard;
};
const void* ConvolutionKernel(DType dtype);

struct GroupedProductParameters {
  const std::byte* x;
  StridedMatrix w;
  int64_t group_stride;
  const int64_t* ids;
  std::byte* out;
  int64_t count;  // Of the output.
  int64_t k;
  Divisor n;
  Divisor picks;
  DType dtype;
  Guard guard;
};
const void* GroupedProductKernel(DType dtype);

// A block for each matrix.
struct DeterminantParameters {
  const double* x;
  double* copies;
  double* out;
  int64_t count;
  Divisor n;
  Guard guard;
};
const void* DeterminantKernel();

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_KERNELS_CONTRACTION_PARAMETERS_H_
