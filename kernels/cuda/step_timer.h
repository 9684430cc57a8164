#ifndef TENSORD_KERNELS_CUDA_STEP_TIMER_H_
#define TENSORD_KERNELS_CUDA_STEP_TIMER_H_

#include <vector>

#include "absl/status/statusor.h"
#include "kernels/cuda/gpu.h"

namespace tensord::cuda {

// Times a job's steps by the GPU's own clock. For one thread at a time.
class StepTimer {
 public:
  explicit StepTimer(Gpu& gpu) : gpu_(gpu) {}
  ~StepTimer();

  // Before the first step, and after each.
  absl::Status Mark(Lane lane);
  // From each mark to the next, once the lane has passed them all.
  absl::StatusOr<std::vector<float>> Seconds();

 private:
  Gpu& gpu_;
  std::vector<Event> marks_;
};

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_STEP_TIMER_H_
