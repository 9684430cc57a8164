#include "kernels/cpu/kernels.h"

namespace tensord::cpu {

void AddRandomKernels(KernelSet& /*kernels*/) {}

}  // namespace tensord::cpu
