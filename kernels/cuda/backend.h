// The CUDA back end as `main` sees it. A build without nvcc links a version that finds no GPU.
#ifndef TENSORD_KERNELS_CUDA_BACKEND_H_
#define TENSORD_KERNELS_CUDA_BACKEND_H_

#include <functional>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "kernels/runtime/device.h"
#include "kernels/runtime/workers.h"

namespace tensord::cuda {

struct Options {
  // Which GPUs to open; empty for every visible one.
  std::vector<int> ordinals;
  // The most memory to use on each GPU (--max-gpu-memory); 0 for nearly all that is free.
  size_t max_memory = 0;
  // Work that makes no progress for this long counts as a hung stream (--gpu-timeout).
  absl::Duration hang_timeout = absl::Seconds(60);
  // Shares out large copies to and from staging memory. Outlives the devices.
  Workers* workers = nullptr;
  // Called once, on any thread, when a GPU is lost to a sticky error or a hung stream. What is in
  // flight there, and all that comes later, fails with INTERNAL.
  std::function<void(const absl::Status&)> on_fatal;
};

// At least one device, or FAILED_PRECONDITION with one line that says why there is none.
absl::StatusOr<std::vector<std::unique_ptr<Accelerator>>> OpenDevices(const Options& options);

// What this build can run, whether or not the machine has a GPU; null in a build without CUDA.
const KernelTable* Kernels();

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_BACKEND_H_
