#include "kernels/cuda/kernels/kernel_set.h"

namespace tensord::cuda {

void AddReductionKernels(KernelSet& /*kernels*/) {}

}  // namespace tensord::cuda
