// The back end of a build without nvcc.
#include "kernels/cuda/backend.h"

namespace tensord::cuda {

absl::StatusOr<std::vector<std::unique_ptr<Accelerator>>> OpenDevices(const Options& /*options*/) {
  return absl::FailedPreconditionError(
      "this build has no CUDA back end: nvcc was not found or not used");
}

const KernelTable* Kernels() { return nullptr; }

}  // namespace tensord::cuda
