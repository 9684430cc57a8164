#include "kernels/cpu/kernels.h"

namespace tensord::cpu {

void AddContractionKernels(KernelSet& /*kernels*/) {}

}  // namespace tensord::cpu
