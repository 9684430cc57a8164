// The parameters of the kernel for NormalizeSum. Free of Abseil.
#ifndef TENSORD_KERNELS_CUDA_KERNELS_NORMALIZE_SUM_H_
#define TENSORD_KERNELS_CUDA_KERNELS_NORMALIZE_SUM_H_

#include "kernels/cuda/kernels/parameters.h"
#include "kernels/graph/primitives/normalize_sum.h"

namespace tensord::cuda {

// A block of whole warps takes a row, and each thread holds up to this many of its elements.
inline constexpr int kSummedByThread = 8;

struct NormalizeSumParameters {
  NormalizeRows op;
  const std::byte* x;
  const std::byte* residual;
  const std::byte* scale;
  const std::byte* bias;  // May be null.
  std::byte* narrow;
  std::byte* wide;  // These two as well.
  std::byte* sum;
  int64_t rows;
  int length;
  bool in_quads;  // Whether four elements of each operand are one aligned access.
  Guard guard;
};
const void* NormalizeSumKernel(DType dtype);

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_KERNELS_NORMALIZE_SUM_H_
