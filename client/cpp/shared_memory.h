// Makes the files of shared memory, and has the server map them on one long ShareMemory call.
#ifndef TENSORD_CLIENT_CPP_SHARED_MEMORY_H_
#define TENSORD_CLIENT_CPP_SHARED_MEMORY_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "client/cpp/call.h"
#include "client/cpp/region_pool.h"

namespace tensord::client {

// Fewer bytes than this pass through the socket as quickly.
inline constexpr size_t kLeastShared = size_t{64} << 10;

// Thread-safe. A method that takes a call waits for the server within that call's patience.
class SharedMemory {
 public:
  SharedMemory(const Channel& channel, SharedMemoryOptions options);
  ~SharedMemory();

  RegionPool& pool() const { return *pool_; }

  // Fails if the server has no shared memory. Also tells it of the regions that were dropped.
  Status Prepare(const Call& call);
  // A region of the pool, or none if there is no room for it here or on the server.
  Result<std::optional<Place>> Borrow(const Call& call, size_t size);
  // Zeros that are not the pool's.
  Result<Place> Allocate(const Call& call, size_t size);

  // The bytes to set aside for each output of a run of this kind, if one has been made.
  std::optional<std::vector<size_t>> Expected(const std::string& kind) const;
  void Remember(const std::string& kind, std::vector<size_t> sizes);

 private:
  struct Session;

  // One thread at a time has the turn, and with it `session_` and the last refusal.
  Status InTurn(const Call& call, absl::FunctionRef<Status()> work);
  Status Open(const Call& call);
  Status Converse(const Call& call, const Call::Message& request, Call::Message& reply);
  Status ReleaseDropped(const Call& call);
  // Tries again if the session had ended unnoticed, or if idle regions may have been in the way.
  Result<Place> MapPatiently(const Call& call, size_t size, bool pooled);
  Result<Place> Map(const Call& call, size_t size, bool pooled);

  const Channel& channel_;
  const SharedMemoryOptions options_;
  const std::shared_ptr<RegionPool> pool_;
  std::atomic<bool> has_met_server_ = false;
  std::unique_ptr<Session> session_;
  size_t refused_size_ = 0;
  Patience::Clock::time_point refused_until_ = Patience::Clock::time_point::min();

  mutable absl::Mutex mutex_;
  bool turn_is_free_ ABSL_GUARDED_BY(mutex_) = true;
  absl::flat_hash_map<std::string, std::vector<size_t>> sizes_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensord::client

#endif  // TENSORD_CLIENT_CPP_SHARED_MEMORY_H_
