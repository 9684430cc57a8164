#include "kernels/cpu/kernels.h"

namespace tensord::cpu {

void AddRowKernels(KernelSet& /*kernels*/) {}

}  // namespace tensord::cpu
