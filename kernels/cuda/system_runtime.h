#ifndef TENSORD_KERNELS_CUDA_SYSTEM_RUNTIME_H_
#define TENSORD_KERNELS_CUDA_SYSTEM_RUNTIME_H_

#include "kernels/cuda/runtime.h"

namespace tensord::cuda {

// NVIDIA's runtime, or the fake in a program that is linked with the emulation. Never destroyed.
Runtime& SystemRuntime();

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_SYSTEM_RUNTIME_H_
