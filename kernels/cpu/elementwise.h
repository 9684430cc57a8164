// The kernels of a cast or a scale that is fused with nothing.
#ifndef TENSORD_KERNELS_CPU_ELEMENTWISE_H_
#define TENSORD_KERNELS_CPU_ELEMENTWISE_H_

#include "kernels/cpu/kernels.h"

namespace tensord::cpu {

void AddConversionKernels(KernelSet& kernels);

}  // namespace tensord::cpu

#endif  // TENSORD_KERNELS_CPU_ELEMENTWISE_H_
