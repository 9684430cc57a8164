// The regions of shared memory that one client has mapped: which are idle, and which are in use.
#ifndef TENSORD_CLIENT_CPP_REGION_POOL_H_
#define TENSORD_CLIENT_CPP_REGION_POOL_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "tensord/tensor.h"

namespace tensord::client {

inline constexpr size_t kSmallestRegion = size_t{1} << 20;

// Bytes of a region, as a request names them.
struct Place {
  uint64_t session = 0;
  std::string region = {};
  uint64_t offset = 0;
  SharedBuffer memory = {};
};

// Thread-safe, and never waits for the server: the last owner of a buffer may be on any thread.
class RegionPool : public std::enable_shared_from_this<RegionPool> {
 public:
  // Bytes that a run reads or writes, for as long as it is not known to have ended.
  enum class Use : uint8_t { kReading, kWriting };

  explicit RegionPool(uint64_t most_bytes) : most_bytes_(most_bytes) {}

  // The number of the ShareMemory call whose regions the server has. EndSession moves on to the
  // next number, if this is still `session`.
  uint64_t session() const;
  void EndSession(uint64_t session);
  // The names of regions that have been dropped, and that the server still has.
  std::vector<std::string> TakeDropped();
  bool HasDropped() const;

  // An idle region of this size, or of up to twice as much.
  std::optional<Place> Take(size_t size);
  // Drops idle regions until a new one of this size fits; none, if that would not help. It takes
  // one thread at a time from here to Adopt.
  bool MakeRoom(size_t size);
  // False if there was none.
  bool DropIdle();
  // Takes over a mapping. A `pooled` one becomes idle when its last buffer goes.
  Place Adopt(uint64_t session, std::string name, std::span<std::byte> mapping, bool pooled);

  // Where these bytes lie, if all are in one region. That may be an earlier session's.
  std::optional<Place> Locate(std::span<const std::byte> bytes) const;
  // A region with a claim is never used again. Fails if two runs would write the same bytes.
  bool Claim(const Place& place, Use use);
  void Settle(const Place& place, Use use);
  // Whether a result of this size may stay in its region, and need not be copied out. Results get
  // half of the pool, so that those that are kept cannot starve the next run.
  bool Lend(const Place& place, size_t size);

 private:
  struct Region;

  Place Lease(const std::shared_ptr<Region>& region) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void GiveBack(const std::shared_ptr<Region>& region, bool reusable);
  void Drop(const Region* region) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Region* Find(std::span<const std::byte> bytes) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const uint64_t most_bytes_;
  mutable absl::Mutex mutex_;
  uint64_t session_ ABSL_GUARDED_BY(mutex_) = 1;
  std::vector<std::shared_ptr<Region>> regions_ ABSL_GUARDED_BY(mutex_);
  std::vector<const Region*> idle_ ABSL_GUARDED_BY(mutex_);  // The oldest first.
  std::vector<std::string> dropped_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensord::client

#endif  // TENSORD_CLIENT_CPP_REGION_POOL_H_
