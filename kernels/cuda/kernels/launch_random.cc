#include "kernels/cuda/kernels/kernel_set.h"

namespace tensord::cuda {

void AddRandomKernels(KernelSet& /*kernels*/) {}

}  // namespace tensord::cuda
