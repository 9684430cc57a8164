#include "kernels/cpu/kernels.h"

namespace tensord::cpu {

void AddReductionKernels(KernelSet& /*kernels*/) {}

}  // namespace tensord::cpu
