#include "kernels/cuda/backend.h"

#include "kernels/cuda/device.h"
#include "kernels/cuda/launch.h"
#include "kernels/cuda/system_runtime.h"

namespace tensord::cuda {

absl::StatusOr<std::vector<std::unique_ptr<Accelerator>>> OpenDevices(const Options& options) {
  return OpenDevicesOn(SystemRuntime(), options, Tuning());
}

const KernelTable* Kernels() { return &CudaKernelTable(); }

}  // namespace tensord::cuda
