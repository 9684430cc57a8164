// Kernels for the steps of programs that were rewritten for GPUs, which the CPU may have to run.
#ifndef TENSORD_KERNELS_CPU_CONTRACTION_GPU_STEPS_H_
#define TENSORD_KERNELS_CPU_CONTRACTION_GPU_STEPS_H_

#include "kernels/cpu/kernels.h"

namespace tensord::cpu {

void AddNhwcConvolutionKernel(KernelSet& kernels);
void AddNormalizeSumKernel(KernelSet& kernels);

}  // namespace tensord::cpu

#endif  // TENSORD_KERNELS_CPU_CONTRACTION_GPU_STEPS_H_
