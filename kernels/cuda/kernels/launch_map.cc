#include "kernels/cuda/kernels/kernel_set.h"

namespace tensord::cuda {

void AddMapKernels(KernelSet& /*kernels*/) {}

}  // namespace tensord::cuda
