#include "kernels/cpu/kernels.h"

namespace tensord::cpu {

void AddMapKernels(KernelSet& /*kernels*/) {}

}  // namespace tensord::cpu
