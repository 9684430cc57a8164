// The parameters of the kernels that draw random numbers. Free of Abseil.
#ifndef TENSORD_KERNELS_CUDA_KERNELS_RANDOM_PARAMETERS_H_
#define TENSORD_KERNELS_CUDA_KERNELS_RANDOM_PARAMETERS_H_

#include "kernels/cuda/kernels/parameters.h"
#include "kernels/graph/primitives/random.h"

namespace tensord::cuda {

// A thread makes one of Philox's blocks at a time, which is a widest word of the output.
struct RandomParameters {
  Random op;
  std::byte* out;
  int64_t count;
  bool aligned;  // Whether `out` is, to a widest word.
  Guard guard;
};
const void* RandomKernel(DType dtype);

struct DrawClassesParameters {
  DrawClasses op;
  const double* totals;
  int64_t classes;
  int64_t* out;
  int64_t count;
  Divisor samples;
  Guard guard;
};
const void* DrawClassesKernel();

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_KERNELS_RANDOM_PARAMETERS_H_
