#include "server/store/resident.h"

#include <algorithm>

namespace tensord {

Resident::Replica& Resident::ReplicaAt(const Accelerator* place) {
  const auto it = std::ranges::find(replicas_, place, &Replica::place);
  return it != replicas_.end() ? *it : replicas_.emplace_back(Replica{.place = place});
}

BufferPtr Resident::At(const Accelerator* place) const {
  if (tensor_.buffer->device() == place) return tensor_.buffer;
  const absl::MutexLock lock(mutex_);
  const auto it = std::ranges::find(replicas_, place, &Replica::place);
  return it == replicas_.end() ? nullptr : it->buffer;
}

BufferPtr Resident::AddReplica(const Accelerator* place, BufferPtr replica) {
  const absl::MutexLock lock(mutex_);
  BufferPtr& kept = ReplicaAt(place).buffer;
  if (kept == nullptr) kept = std::move(replica);
  return kept;
}

bool Resident::DropReplica(const Accelerator* place) {
  const absl::MutexLock lock(mutex_);
  const auto there = [&](const Replica& replica) {
    return replica.place == place && replica.buffer != nullptr;
  };
  return std::erase_if(replicas_, there) != 0;
}

bool Resident::Missed(const Accelerator* place, double seconds, double price) {
  const absl::MutexLock lock(mutex_);
  double& missed = ReplicaAt(place).missed_seconds;
  missed += seconds;
  if (missed < price) return false;
  missed = 0;
  return true;
}

}  // namespace tensord
