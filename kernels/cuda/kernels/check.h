#ifndef TENSORD_KERNELS_CUDA_KERNELS_CHECK_H_
#define TENSORD_KERNELS_CUDA_KERNELS_CHECK_H_

#include "kernels/cuda/kernels/parameters.h"
#include "kernels/graph/primitives/check.h"

namespace tensord::cuda {

struct CheckParameters {
  Indices x;
  bool is_offsets;
  CheckRange range;
  int64_t total;
  bool exact_end;
  Guard guard;
};
const void* CheckKernel();

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_KERNELS_CHECK_H_
