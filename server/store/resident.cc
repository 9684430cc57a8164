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

void Resident::ClaimCopy(const Accelerator* place, absl::AnyInvocable<void(bool) &&> done) {
  absl::ReleasableMutexLock lock(mutex_);
  Replica& replica = ReplicaAt(place);
  if (replica.copying) {
    replica.waiters.push_back(std::move(done));
    return;
  }
  const bool mine = replica.copying = replica.buffer == nullptr;
  lock.Release();
  std::move(done)(mine);
}

void Resident::FinishCopy(const Accelerator* place, BufferPtr replica) {
  absl::ReleasableMutexLock lock(mutex_);
  Replica& entry = ReplicaAt(place);
  entry.buffer = std::move(replica);
  entry.copying = false;
  auto waiters = std::exchange(entry.waiters, {});
  lock.Release();
  for (auto& waiter : waiters) std::move(waiter)(false);
}

bool Resident::DropReplica(const Accelerator* place) {
  BufferPtr dropped;  // Freed after the lock is released.
  const absl::MutexLock lock(mutex_);
  const auto it = std::ranges::find(replicas_, place, &Replica::place);
  if (it != replicas_.end()) dropped = std::move(it->buffer);
  return dropped != nullptr;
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
