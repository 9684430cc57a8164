#ifndef TENSORD_SERVER_SCHEDULE_FAIR_COUNT_H_
#define TENSORD_SERVER_SCHEDULE_FAIR_COUNT_H_

#include <atomic>
#include <memory>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"

namespace tensord {

// A limit that clients share, and that nobody waits for. Its first half goes to whoever comes, at
// the cost of one atomic. Of the second, a client gets no more once it holds eight times what is
// left, so those that flood always leave some for those that do not. Thread-safe.
class FairCount {
  struct Give {
    uint64_t client;
    size_t amount;
    bool listed;
    void operator()(FairCount* count) const;
  };

 public:
  using Part = std::unique_ptr<FairCount, Give>;  // Held until destroyed.

  explicit FairCount(size_t limit) : limit_(limit) {}

  // Null if there is no room. While nothing is held, any amount fits.
  Part TryTake(uint64_t client, size_t amount = 1);

  size_t limit() const { return limit_; }

 private:
  const size_t limit_;
  std::atomic<size_t> total_ = 0;
  absl::Mutex mutex_;
  absl::flat_hash_map<uint64_t, size_t> listed_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensord

#endif  // TENSORD_SERVER_SCHEDULE_FAIR_COUNT_H_
