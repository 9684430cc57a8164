#ifndef TENSORD_SERVER_STORE_USAGE_H_
#define TENSORD_SERVER_STORE_USAGE_H_

#include <algorithm>
#include <atomic>
#include <map>
#include <string>
#include <string_view>

#include "absl/synchronization/mutex.h"
#include "server/store/scope.h"

namespace tensord {

// What the names of each space hold, for its quota: tensors on any device or mapped, those under
// "tmp/", and programs. Thread-safe.
class Usage {
 public:
  // A name takes memory even if its tensor is empty.
  static size_t Cost(size_t bytes) { return std::max<size_t>(bytes, 1024); }

  // Whether a space that has `own` of some limited names may have more, if `left` would be free.
  // A token's space always leaves some for the others.
  static bool IsWithinShare(std::string_view space, size_t own, size_t left) {
    constexpr size_t kGreed = 8;
    return space.empty() || space == Scope::kShared || own / kGreed <= left;
  }

  struct Held {
    std::atomic<size_t> bytes = 0;  // The sum of the costs.
    std::atomic<size_t> tensors = 0;
  };

  // It lasts as long as this object.
  Held& Of(std::string_view space) {
    const absl::MutexLock lock(mutex_);
    const auto it = spaces_.find(space);
    return it != spaces_.end() ? it->second : spaces_[std::string(space)];
  }

 private:
  absl::Mutex mutex_;
  std::map<std::string, Held, std::less<>> spaces_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensord

#endif  // TENSORD_SERVER_STORE_USAGE_H_
