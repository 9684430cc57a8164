#ifndef TENSORD_SERVER_STORE_PROGRAMS_H_
#define TENSORD_SERVER_STORE_PROGRAMS_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/store/scope.h"
#include "server/store/usage.h"

namespace tensord {

class Program;

// The loaded programs. A name is either a client's, with one program, or the model folder's, with
// any number of versions; neither can change the other's. A scope sees its own names, and those of
// Scope::kShared that it lacks. Thread-safe.
class Programs {
 public:
  struct Entry {
    std::shared_ptr<const Program> program;
    uint64_t version = 0;  // Of this loading; not the program's model_version.
  };

  // Both are about the programs of clients. `usage`, if there is one, outlives it.
  explicit Programs(size_t max_programs = SIZE_MAX, Usage* usage = nullptr);

  // A `model_version` of 0 asks for the highest. NOT_FOUND suggests the nearest names.
  absl::StatusOr<std::shared_ptr<const Program>> Find(const Scope& scope, std::string_view name,
                                                      int64_t model_version = 0) const;
  // Sorted by name, and then by model_version.
  std::vector<Entry> List(const Scope& scope) const;

  // Whether the scope has the right to load or unload a program of this name. Put and Remove check
  // the same; this refuses before the work is done.
  absl::Status CheckRight(const Scope& scope, std::string_view name) const;

  // What the scope's own program of this name adds to its usage; 0 if there is none.
  size_t CostOf(const Scope& scope, std::string_view name) const;
  // Whether --max-programs has room for it. Put checks the same.
  absl::Status CheckRoom(const Scope& scope, std::string_view name) const;

  // A client's. Takes the place of any other of its name at one instant, and returns its version.
  absl::StatusOr<uint64_t> Put(const Scope& scope, std::shared_ptr<const Program> program);
  absl::Status Remove(const Scope& scope, std::string_view name);

  // Put in two halves, with the disk between them: the first checks, and gives the version. If the
  // second has no program, Find fails with the reason.
  absl::StatusOr<uint64_t> Prepare(const Scope& scope, std::string_view name);
  void PutStored(const Scope& scope, std::string_view name,
                 absl::StatusOr<std::shared_ptr<const Program>> program, uint64_t version);

  // The folder's. `versions` take the place of all that the name had, at one instant. If there are
  // none, Find fails with `why_none`.
  absl::Status PutModel(const Scope& scope, std::string_view name,
                        std::vector<std::shared_ptr<const Program>> versions,
                        absl::Status why_none);
  // Leaves a client's program of that name alone.
  void RemoveModel(const Scope& scope, std::string_view name);

 private:
  struct Named {
    std::vector<Entry> versions;  // By rising model_version.
    bool of_folder = false;
    absl::Status why_none;
  };
  using Space = absl::flat_hash_map<std::string, Named>;

  const Named* FindIn(std::string_view space, std::string_view name) const
      ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  absl::Status CheckRightLocked(const Scope& scope, std::string_view name) const
      ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  absl::Status NotFound(const Scope& scope, std::string_view name) const;

  absl::Status CheckRoomLocked(const Scope& scope, std::string_view name) const
      ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  // Counts a client's name in, or out.
  void Count(const Scope& scope, const Named& named, bool in) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const size_t max_programs_;
  Usage* const usage_;
  mutable absl::Mutex mutex_;
  size_t count_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::flat_hash_map<std::string, Space> spaces_ ABSL_GUARDED_BY(mutex_);
  uint64_t last_version_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensord

#endif  // TENSORD_SERVER_STORE_PROGRAMS_H_
