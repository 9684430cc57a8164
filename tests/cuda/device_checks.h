// Checks of an Accelerator that hold on real and emulated GPUs alike. Each returns OK or the first
// thing that went wrong, and needs the devices to itself.
#ifndef TENSORD_TESTS_CUDA_DEVICE_CHECKS_H_
#define TENSORD_TESTS_CUDA_DEVICE_CHECKS_H_

#include <memory>

#include "kernels/runtime/device.h"
#include "tests/kernels/cases.h"

namespace tensord::testing {

// For CheckCase. Slots that steps write come back only where they hold an output.
RunSteps StepsOn(Accelerator& device, bool resident = true, bool to_host = true);
// The same, after runs on inputs of zeros that are enough for a bulk job to be recorded.
RunSteps ReplayedOn(Accelerator& device);

// The cases' first outputs have the same bits on both devices, but for the payload of a NaN.
absl::Status CheckSameResults(Accelerator& one, Accelerator& other,
                              absl::Span<const KernelCase> cases);

// Every `stride`th case of the kernels' table, with its inputs and its outputs on the host or on
// the GPU in turn.
absl::Status CheckCaseTable(Accelerator& device, size_t stride, bool with_large);

struct StressSize {
  int threads;
  int rounds;
  size_t most_elements;
  uint32_t seed;
};

// Threads that run jobs, bad ids, cancellations, transfers and abandoned uploads at once. All
// results must be right, and all memory must come back.
absl::Status CheckUnderStress(absl::Span<const std::unique_ptr<Accelerator>> devices,
                              const StressSize& size);

// Fills the GPU. Work is then refused with its inputs intact, and succeeds once there is room.
absl::Status CheckFullPool(Accelerator& device);

// Waits a few seconds at most for nothing to be queued and no memory to be in use.
absl::Status CheckDrained(const Accelerator& device);

}  // namespace tensord::testing

#endif  // TENSORD_TESTS_CUDA_DEVICE_CHECKS_H_
