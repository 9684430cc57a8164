#include "kernels/cuda/gpu.h"

#include <thread>

#include "kernels/tensor/error.h"

namespace tensord::cuda {

void EventRecycler::operator()(Event event) const {
  const absl::MutexLock lock(gpu->mutex_);
  gpu->spare_events_.push_back(event);
}

Gpu::Gpu(Runtime& runtime, int ordinal, absl::Duration hang_timeout)
    : runtime_(runtime),
      ordinal_(ordinal),
      name_(absl::StrCat("cuda:", ordinal)),
      hang_timeout_(hang_timeout) {}

Gpu::~Gpu() {
  if (lost()) return;
  for (Event event : spare_events_) runtime().DestroyEvent(event);
  for (Stream stream : streams_) {
    if (stream != nullptr) runtime().DestroyStream(stream);
  }
}

absl::Status Gpu::Open() {
  TD_ASSIGN_OR_RETURN(info_, runtime_.OpenDevice(ordinal_));
  for (Lane lane = 0; lane < kLanes; ++lane) {
    TD_ASSIGN_OR_RETURN(streams_[lane], runtime().CreateStream(lane == kQuickLane));
  }
  return absl::OkStatus();
}

void Gpu::Lose(std::string_view cause) {
  {
    const absl::MutexLock lock(mutex_);
    if (lost()) return;
    loss_ = MakeError(absl::StatusCode::kInternal, "DEVICE_LOST", name_,
                      absl::StrCat(name_, " is lost: ", cause));
    lost_.store(true, std::memory_order_release);
  }
  if (on_fatal_) on_fatal_(loss_);
}

absl::Status Gpu::Check(const absl::Status& status) {
  if (status.ok()) return status;
  if (absl::IsDataLoss(status)) Lose(status.message());
  if (lost()) return loss_;
  return MakeError(absl::StatusCode::kInternal, "DEVICE_ERROR", name_,
                   absl::StrCat(name_, ": ", status.message()));
}

void Gpu::CheckProgress(Clock::duration waited) {
  if (absl::FromChrono(waited) <= hang_timeout_) return;
  Lose(absl::StrCat("a stream made no progress for ", absl::FormatDuration(hang_timeout_),
                    " (--gpu-timeout)"));
}

absl::Status Gpu::Copy(Lane lane, std::byte* to, const std::byte* from, size_t bytes) {
  if (lost() || bytes == 0) return health();
  return Check(runtime().Copy(to, from, bytes, stream(lane)));
}

Marker Gpu::Mark(Lane lane) {
  if (lost()) return nullptr;
  absl::StatusOr<Event> event = Event{};
  {
    const absl::MutexLock lock(mutex_);
    if (!spare_events_.empty()) {
      event = spare_events_.back();
      spare_events_.pop_back();
    }
  }
  if (*event == nullptr) event = runtime().CreateEvent();
  const absl::Status status = event.ok() ? runtime().Record(*event, stream(lane)) : event.status();
  if (!status.ok()) Lose(status.message());
  return {event.value_or(nullptr), EventRecycler{this}};
}

bool Gpu::Passed(const Marker& marker) {
  if (lost()) return true;
  const absl::StatusOr<bool> passed = runtime().Query(marker.get());
  if (!passed.ok()) Lose(passed.status().message());
  return passed.value_or(true);
}

// Polls, because a blocking wait has no timeout. It soon sleeps between queries, which contend
// with launches for the driver's lock.
absl::Status Gpu::Await(const Marker& marker) {
  constexpr auto kSpin = std::chrono::microseconds(20);
  const Clock::time_point start = Clock::now();
  while (!Passed(marker)) {
    const Clock::duration waited = Clock::now() - start;
    if (waited < kSpin) continue;
    CheckProgress(waited);
    std::this_thread::sleep_for(
        std::min<Clock::duration>(waited / 8, std::chrono::milliseconds(1)));
  }
  return health();
}

void Gpu::Order(Lane earlier, Lane lane) {
  const Marker marker = Mark(earlier);
  if (lost()) return;
  const absl::Status status = runtime().Wait(stream(lane), marker.get());
  if (!status.ok()) Lose(status.message());
}

}  // namespace tensord::cuda
