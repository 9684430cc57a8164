#ifndef TENSORD_KERNELS_CPU_CONTRACTION_PACKED_PRODUCT_H_
#define TENSORD_KERNELS_CPU_CONTRACTION_PACKED_PRODUCT_H_

#include "kernels/cpu/kernels.h"

namespace tensord::cpu {

void AddPackedProductKernels(KernelSet& kernels);
void AddRecurrenceKernel(KernelSet& kernels);

struct Area {
  int64_t row;
  int64_t rows;
  int64_t column;
  int64_t columns;
};

// Shares out the [m, n] results of a product of depth k with panels. Each area begins with a panel.
void ForEachArea(const Context& context, int64_t m, int64_t n, int64_t k,
                 absl::FunctionRef<void(const Area&)> multiply);

}  // namespace tensord::cpu

#endif  // TENSORD_KERNELS_CPU_CONTRACTION_PACKED_PRODUCT_H_
