#ifndef TENSORD_KERNELS_CPU_CONTRACTION_PACKED_PRODUCT_H_
#define TENSORD_KERNELS_CPU_CONTRACTION_PACKED_PRODUCT_H_

#include "kernels/cpu/kernels.h"

namespace tensord::cpu {

void AddPackedProductKernels(KernelSet& kernels);

}  // namespace tensord::cpu

#endif  // TENSORD_KERNELS_CPU_CONTRACTION_PACKED_PRODUCT_H_
