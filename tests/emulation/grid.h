// Runs a kernel that the host compiler built, with a fiber for each CUDA thread. This shows a
// kernel's logic, never its speed.
#ifndef TENSORD_TESTS_EMULATION_GRID_H_
#define TENSORD_TESTS_EMULATION_GRID_H_

#include <cstdint>

#include "absl/status/status.h"
#include "kernels/cuda/kernel.h"

namespace tensord::emulation {

// Runs the whole grid on the calling thread: one block at a time, with blocks and threads in an
// order drawn from `seed`. Several threads may call this at once.
// INVALID_ARGUMENT if a GPU would refuse the launch. INTERNAL if the kernel does what CUDA leaves
// undefined: a barrier or shuffle that some of its threads never reach, or a misaligned access.
absl::Status RunKernel(const cuda::KernelLaunch& launch, uint64_t seed);

}  // namespace tensord::emulation

#endif  // TENSORD_TESTS_EMULATION_GRID_H_
