#ifndef TENSORD_SERVER_STORE_USAGE_H_
#define TENSORD_SERVER_STORE_USAGE_H_

#include <algorithm>
#include <atomic>
#include <map>
#include <string>
#include <string_view>

#include "absl/synchronization/mutex.h"

namespace tensord {

// What the names of each space hold, for its quota: tensors on any device or mapped, those under
// "tmp/", and programs. Thread-safe.
class Usage {
 public:
  // A name takes memory even if its tensor is empty.
  static size_t Cost(size_t bytes) { return std::max<size_t>(bytes, 1024); }

  // The sum of the costs. It lasts as long as this object.
  std::atomic<size_t>& Of(std::string_view space) {
    const absl::MutexLock lock(mutex_);
    const auto it = spaces_.find(space);
    return it != spaces_.end() ? it->second : spaces_[std::string(space)];
  }

 private:
  absl::Mutex mutex_;
  std::map<std::string, std::atomic<size_t>, std::less<>> spaces_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensord

#endif  // TENSORD_SERVER_STORE_USAGE_H_
