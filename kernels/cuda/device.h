#ifndef TENSORD_KERNELS_CUDA_DEVICE_H_
#define TENSORD_KERNELS_CUDA_DEVICE_H_

#include "kernels/cuda/backend.h"
#include "kernels/cuda/runtime.h"
#include "kernels/cuda/tuning.h"

namespace tensord::cuda {

// OpenDevices over a given runtime, which must outlive the devices.
absl::StatusOr<std::vector<std::unique_ptr<Accelerator>>> OpenDevicesOn(Runtime& runtime,
                                                                        const Options& options,
                                                                        const Tuning& tuning);

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_DEVICE_H_
