// Each prints a Markdown table for one GPU, and fails if a result is wrong.
#ifndef TENSORD_BENCH_DEVICE_MEASUREMENTS_H_
#define TENSORD_BENCH_DEVICE_MEASUREMENTS_H_

#include "kernels/cuda/backend.h"
#include "kernels/cuda/tuning.h"

namespace tensord::bench {

struct Setup {
  cuda::Options options;  // Names one GPU.
  cuda::Tuning tuning;
  bool quick = false;  // Sizes and counts that only try the code.
};

absl::Status MeasureTransfers(const Setup& setup);
absl::Status MeasureOverlap(const Setup& setup);
absl::Status MeasureLatency(const Setup& setup);

}  // namespace tensord::bench

#endif  // TENSORD_BENCH_DEVICE_MEASUREMENTS_H_
