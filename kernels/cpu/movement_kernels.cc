#include "kernels/cpu/kernels.h"

namespace tensord::cpu {

void AddMovementKernels(KernelSet& /*kernels*/) {}

}  // namespace tensord::cpu
