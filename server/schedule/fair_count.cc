#include "server/schedule/fair_count.h"

namespace tensord {

FairCount::Part FairCount::TryTake(uint64_t client, size_t amount) {
  constexpr size_t kGreed = 8;
  size_t others = total_.load(std::memory_order_relaxed);
  const auto take = [&] {
    return total_.compare_exchange_weak(others, others + amount, std::memory_order_relaxed);
  };
  while (others + amount <= limit_ / 2) {
    if (take()) return {this, Give{client, amount, false}};
  }
  const absl::MutexLock lock(mutex_);
  const auto it = listed_.find(client);
  const size_t own = it == listed_.end() ? 0 : it->second;
  while (others == 0 || (others + amount <= limit_ && own < kGreed * (limit_ - others))) {
    if (!take()) continue;
    listed_[client] += amount;
    return {this, Give{client, amount, true}};
  }
  return {nullptr, Give{}};
}

void FairCount::Give::operator()(FairCount* count) const {
  if (listed) {
    const absl::MutexLock lock(count->mutex_);
    auto& held = count->listed_[client];
    held -= amount;
    if (held == 0) count->listed_.erase(client);
  }
  count->total_.fetch_sub(amount, std::memory_order_relaxed);
}

}  // namespace tensord
