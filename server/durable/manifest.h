// The file whose sync is the moment at which a change happens. docs/durability.md has its layout.
#ifndef TENSORD_SERVER_DURABLE_MANIFEST_H_
#define TENSORD_SERVER_DURABLE_MANIFEST_H_

#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "server/durable/contents.h"
#include "server/durable/file_system.h"

namespace tensord::durable {

// Holds the files that entries name.
inline constexpr char kFilesFolder[] = "files";

// Whether a commit that failed like this may yet be found after a restart.
bool IsUncertain(const absl::Status& failure);

// Thread-safe.
class Manifest {
 public:
  // Begins a new one only if the folder has no files that one could have named. DATA_LOSS if it is
  // damaged, and then nothing has been changed.
  static absl::StatusOr<std::unique_ptr<Manifest>> Open(FileSystem& files);

  // All of `edits` or none. Commits that wait together share a sync. One that `frees` space may
  // use room that the others leave, so that a full disk can be cleared.
  absl::Status Commit(std::string_view edits, bool frees = false);
  // Makes sure that no commit that has failed can be found after a restart.
  absl::Status Settle();

  // These three never wait for the disk. `read` must be brief, or have the manifest to itself.
  std::optional<Entry> Find(const Key& key) const;
  void Inspect(absl::FunctionRef<void(const Contents&)> read) const;
  // Says that a retired file has been removed.
  void Forget(uint64_t file);

 private:
  struct Waiter {
    std::string_view edits;
    bool frees = false;
    absl::Status status;
    bool done = false;
  };

  explicit Manifest(FileSystem& files) : files_(files) {}

  absl::Status Create();
  absl::Status Recover();
  void WriteGroup(const std::vector<Waiter*>& group);
  absl::Status MakeRoom(size_t bytes);
  absl::Status Append(std::string_view edits);
  absl::Status Repair();
  absl::Status Rewrite();

  FileSystem& files_;

  // One committer at a time leads. It alone uses these, and changes `contents_.entries`.
  FilePtr file_;
  uint64_t size_ = 0;
  uint64_t reserved_ = 0;
  uint64_t rewrite_at_ = 0;
  int next_seal_ = 0;
  bool name_unsynced_ = false;
  std::atomic<bool> tail_unknown_ = false;  // The disk may hold more than `size_` bytes.

  mutable absl::Mutex mutex_;
  Contents contents_;
  std::vector<Waiter*> queue_ ABSL_GUARDED_BY(mutex_);
  bool led_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace tensord::durable

#endif  // TENSORD_SERVER_DURABLE_MANIFEST_H_
