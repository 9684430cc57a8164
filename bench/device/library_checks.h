// Checks of NVRTC, cuBLASLt and cuDNN on the first GPU. One that is not installed is skipped; any
// other warning from the device is a failure.
#ifndef TENSORD_BENCH_DEVICE_LIBRARY_CHECKS_H_
#define TENSORD_BENCH_DEVICE_LIBRARY_CHECKS_H_

#include "bench/device/measurements.h"

namespace tensord::bench {

absl::Status CheckNvrtc(const Setup& setup);
absl::Status CheckCublasLt(const Setup& setup);
absl::Status CheckCudnn(const Setup& setup);

}  // namespace tensord::bench

#endif  // TENSORD_BENCH_DEVICE_LIBRARY_CHECKS_H_
