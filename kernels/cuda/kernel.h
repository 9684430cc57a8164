// What kernels and the host agree on. Free of Abseil, so that CUDA sources can include it.
#ifndef TENSORD_KERNELS_CUDA_KERNEL_H_
#define TENSORD_KERNELS_CUDA_KERNEL_H_

#include <cstddef>
#include <cstdint>

#include "kernels/tensor/element.h"

namespace tensord::cuda {

// Every kernel takes one trivially copyable struct, by value.
struct KernelLaunch {
  const char* name = "";
  // What cudaLaunchKernel takes; under emulation, a `void (*)(const void* parameters)`.
  const void* function = nullptr;
  uint32_t grid_x = 1;
  uint32_t grid_y = 1;
  uint32_t block = 1;
  const void* parameters = nullptr;
  size_t parameter_bytes = 0;
};

// Where the kernels of one job report a bad index. They lower `*key` to FaultKey(...) and set
// `*raised` to 1, and a kernel that finds the key of an earlier step there does nothing.
struct FaultSlot {
  uint64_t* key = nullptr;     // In GPU memory; kNoFault at the start.
  uint32_t* raised = nullptr;  // In mapped host memory, so that success costs no copy; 0 at first.
};

inline constexpr uint64_t kNoFault = ~uint64_t{0};
inline constexpr int kFaultPositionBits = 41;

// Orders faults by step, then offsets before ids, then position.
TENSORD_HOST_DEVICE uint64_t FaultKey(int step, bool in_ids, int64_t position) {
  return (((static_cast<uint64_t>(step) << 1) | (in_ids ? 1U : 0U)) << kFaultPositionBits) |
         static_cast<uint64_t>(position);
}

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_KERNEL_H_
