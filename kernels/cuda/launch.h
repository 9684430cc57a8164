// Between the CUDA device and its kernels: a step becomes launches, which are plain data. Nothing
// here calls the CUDA runtime.
#ifndef TENSORD_KERNELS_CUDA_LAUNCH_H_
#define TENSORD_KERNELS_CUDA_LAUNCH_H_

#include <cstddef>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "kernels/cuda/kernel.h"
#include "kernels/graph/binding.h"
#include "kernels/runtime/kernel_table.h"

namespace tensord::cuda {

struct StepContext {
  int step = 0;  // Its place in the binding.
  // Where each operand's first element is, as the GPU addresses it: the view's offset is applied.
  absl::Span<const std::byte* const> inputs;
  absl::Span<std::byte* const> outputs;
  // ScratchBytes(step) of uninitialised GPU memory, aligned to 256 bytes.
  std::byte* scratch = nullptr;
  FaultSlot fault;
  int multiprocessors = 1;
};

const KernelTable& CudaKernelTable();

// Working memory that the step needs beside its operands; nearly always 0.
size_t ScratchBytes(const Step& step);

// Calls `launch` for each kernel of the step, which must run in that order on one stream. A
// launch's parameters are valid only within that call. Which kernels are launched, and with what
// grid, depends only on the step, on the alignment of the pointers, and on whether it is in place.
void ForEachLaunch(const Step& step, const StepContext& context,
                   absl::FunctionRef<void(const KernelLaunch&)> launch);

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_LAUNCH_H_
