#ifndef TENSORD_KERNELS_RUNTIME_LRU_CACHE_H_
#define TENSORD_KERNELS_RUNTIME_LRU_CACHE_H_

#include <list>
#include <memory>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"

namespace tensord {

// Keeps the most recently used values, up to a total cost in bytes. Thread-safe.
template <typename T>
class LruCache {
 public:
  explicit LruCache(size_t capacity) : capacity_(capacity) {}

  // Null if absent.
  std::shared_ptr<const T> Find(std::string_view key) {
    const absl::MutexLock lock(mutex_);
    const auto it = index_.find(key);
    if (it == index_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, it->second);
    return it->second->value;
  }

  // Leaves out a value that would push most others out.
  void Insert(std::string_view key, std::shared_ptr<const T> value, size_t cost) {
    cost += key.size() + sizeof(Entry);
    if (cost > capacity_ / 2) return;
    std::list<Entry> evicted;  // Destroyed after the lock is released.
    const absl::MutexLock lock(mutex_);
    if (index_.contains(key)) return;
    entries_.push_front({std::string(key), std::move(value), cost});
    index_.emplace(entries_.front().key, entries_.begin());
    for (cost_ += cost; cost_ > capacity_; cost_ -= evicted.back().cost) {
      index_.erase(entries_.back().key);
      evicted.splice(evicted.end(), entries_, std::prev(entries_.end()));
    }
  }

  size_t cost() const {
    const absl::MutexLock lock(mutex_);
    return cost_;
  }

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<const T> value;
    size_t cost;
  };

  const size_t capacity_;
  mutable absl::Mutex mutex_;
  std::list<Entry> entries_ ABSL_GUARDED_BY(mutex_);  // Most recent first.
  absl::flat_hash_map<std::string_view, typename std::list<Entry>::iterator> index_
      ABSL_GUARDED_BY(mutex_);
  size_t cost_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace tensord

#endif  // TENSORD_KERNELS_RUNTIME_LRU_CACHE_H_
