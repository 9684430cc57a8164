#include "kernels/cuda/kernels/kernel_set.h"

namespace tensord::cuda {

void AddContractionKernels(KernelSet& /*kernels*/) {}

}  // namespace tensord::cuda
