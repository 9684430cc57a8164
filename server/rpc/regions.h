#ifndef TENSORD_SERVER_RPC_REGIONS_H_
#define TENSORD_SERVER_RPC_REGIONS_H_

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/schedule/fair_count.h"
#include "server/schedule/request.h"
#include "server/shared/shared_run.h"

namespace tensord {

// The shared memory that clients have had mapped, by namespace and name. Thread-safe. Outlives the
// spans that it gives.
class Regions {
 public:
  struct Request {
    std::string name;  // Empty to have one made up; such a region is not "registered".
    std::string file;  // May begin with a slash, as for shm_open.
    size_t offset = 0;
    std::optional<size_t> size;  // Left out, to the end of the file.
  };

  // With no folder, everything but List and Remove fails, and says that shared memory is off.
  static absl::StatusOr<std::unique_ptr<Regions>> Open(const std::string& folder, size_t max_bytes);

  const std::string& folder() const { return path_; }
  size_t mapped_bytes() const { return mapped_bytes_.load(std::memory_order_relaxed); }
  absl::Status CheckOn() const;

  // Returns the request with its name and size. Adding and removing may take long.
  absl::StatusOr<Request> Add(const Caller& caller, Request request);
  void Remove(const std::string& space, const std::string& name);
  std::vector<Request> ListRegistered(const std::string& space) const;

  // The span borrows `name`.
  absl::StatusOr<SharedSpan> Find(const std::string& space, std::string_view name, size_t offset,
                                  size_t size) const;

 private:
  struct Entry {
    Request request;
    bool registered;
    std::shared_ptr<const Mapping> mapping;
  };

  explicit Regions(size_t max_bytes) : bytes_(max_bytes) {}

  absl::StatusOr<std::shared_ptr<const Mapping>> Map(const Caller& caller, Request& request);

  std::string path_;
  std::optional<SharedFile> folder_;
  FairCount bytes_;
  FairCount count_{Mapping::kMostAtOnce};
  std::atomic<size_t> mapped_bytes_ = 0;
  mutable absl::Mutex mutex_;
  std::map<std::pair<std::string, std::string>, Entry> entries_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensord

#endif  // TENSORD_SERVER_RPC_REGIONS_H_
