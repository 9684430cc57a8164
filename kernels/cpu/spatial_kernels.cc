#include "kernels/cpu/kernels.h"

namespace tensord::cpu {

void AddSpatialKernels(KernelSet& /*kernels*/) {}

}  // namespace tensord::cpu
