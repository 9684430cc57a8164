#include "kernels/cuda/kernels/kernel_set.h"

namespace tensord::cuda {

void AddMovementKernels(KernelSet& /*kernels*/) {}

}  // namespace tensord::cuda
