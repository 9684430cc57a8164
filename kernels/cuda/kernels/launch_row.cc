#include "kernels/cuda/kernels/kernel_set.h"

namespace tensord::cuda {

void AddRowKernels(KernelSet& /*kernels*/) {}

}  // namespace tensord::cuda
