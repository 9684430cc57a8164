#include "server/schedule/line.h"

namespace tensord {

uint64_t Line::Join() {
  const absl::MutexLock lock(mutex_);
  places_.emplace_back();
  return first_ + places_.size() - 1;
}

bool Line::IsFirst(uint64_t place) const {
  const absl::MutexLock lock(mutex_);
  return place == first_;
}

void Line::Admit(uint64_t place, const Admission::Request& request, Admission::Granted granted) {
  // The run may end, and its stream with it, before any of this returns.
  const std::shared_ptr<Line> self = shared_from_this();
  // All that wait are admitted in one go. Through the pool they would come one for each execution,
  // and never meet in a batch.
  auto pass = [self, place, go = std::move(granted)](absl::StatusOr<Reservation> answer) mutable {
    self->workers_.Post([go = std::move(go), answer = std::move(answer)]() mutable {
      std::move(go)(std::move(answer));
    });
    self->Leave(place);
  };
  {
    const absl::MutexLock lock(mutex_);
    places_[place - first_].ask = [this, request, pass = std::move(pass)]() mutable {
      admission_.Admit(request, std::move(pass));
    };
  }
  Advance();
}

void Line::Leave(uint64_t place) {
  {
    const absl::MutexLock lock(mutex_);
    if (place < first_) return;
    places_[place - first_].left = true;
    for (; !places_.empty() && places_.front().left; ++first_) places_.pop_front();
  }
  Advance();
}

void Line::Advance() {
  absl::ReleasableMutexLock lock(mutex_);
  if (places_.empty()) return;
  auto ask = std::exchange(places_.front().ask, nullptr);
  lock.Release();
  if (ask != nullptr) std::move(ask)();
}

}  // namespace tensord
