#include "kernels/cuda/step_timer.h"

#include "kernels/tensor/error.h"

namespace tensord::cuda {

StepTimer::~StepTimer() {
  for (Event mark : marks_) {
    if (!gpu_.lost()) gpu_.runtime().DestroyEvent(mark);
  }
}

absl::Status StepTimer::Mark(Lane lane) {
  TD_RETURN_IF_ERROR(gpu_.health());
  const absl::StatusOr<Event> mark = gpu_.runtime().CreateTimedEvent();
  TD_RETURN_IF_ERROR(gpu_.Check(mark.status()));
  marks_.push_back(*mark);
  return gpu_.Check(gpu_.runtime().Record(*mark, gpu_.stream(lane)));
}

absl::StatusOr<std::vector<float>> StepTimer::Seconds() {
  std::vector<float> seconds;
  for (size_t i = 1; i < marks_.size(); ++i) {
    TD_RETURN_IF_ERROR(gpu_.health());
    const absl::StatusOr<float> between = gpu_.runtime().SecondsBetween(marks_[i - 1], marks_[i]);
    TD_RETURN_IF_ERROR(gpu_.Check(between.status()));
    seconds.push_back(*between);
  }
  return seconds;
}

}  // namespace tensord::cuda
