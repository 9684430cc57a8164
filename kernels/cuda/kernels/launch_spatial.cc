#include "kernels/cuda/kernels/kernel_set.h"

namespace tensord::cuda {

void AddSpatialKernels(KernelSet& /*kernels*/) {}

}  // namespace tensord::cuda
