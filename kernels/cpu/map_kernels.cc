#include "kernels/cpu/kernels.h"
#include "kernels/cpu/map/kernel.h"

namespace tensord::cpu {

void AddMapKernels(KernelSet& kernels) { kernels.Add<Map, RunMap>(kAnyType); }

}  // namespace tensord::cpu
