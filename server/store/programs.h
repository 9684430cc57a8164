#ifndef TENSORD_SERVER_STORE_PROGRAMS_H_
#define TENSORD_SERVER_STORE_PROGRAMS_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/store/scope.h"

namespace tensord {

class Program;

// The loaded programs. Thread-safe.
class Programs {
 public:
  struct Entry {
    std::shared_ptr<const Program> program;
    uint64_t version = 0;
  };

  Programs();

  // NOT_FOUND suggests the nearest names.
  absl::StatusOr<std::shared_ptr<const Program>> Find(const Scope& scope,
                                                      std::string_view name) const;
  // Takes the place of any other of its name at one instant. Returns its version.
  uint64_t Put(const Scope& scope, std::shared_ptr<const Program> program);
  absl::Status Remove(const Scope& scope, std::string_view name);
  // Sorted by name.
  std::vector<Entry> List(const Scope& scope) const;

 private:
  using Space = absl::flat_hash_map<std::string, Entry>;

  absl::Status NotFound(const Scope& scope, std::string_view name) const;

  mutable absl::Mutex mutex_;
  absl::flat_hash_map<std::string, Space> spaces_ ABSL_GUARDED_BY(mutex_);
  uint64_t last_version_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensord

#endif  // TENSORD_SERVER_STORE_PROGRAMS_H_
