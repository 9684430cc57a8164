// The data folder as a set of named files that change together. It knows nothing of the store.
#ifndef TENSORD_SERVER_DURABLE_FOLDER_H_
#define TENSORD_SERVER_DURABLE_FOLDER_H_

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <vector>

#include "server/durable/manifest.h"
#include "server/durable/row_log.h"

namespace tensord::durable {

using Sink = absl::FunctionRef<absl::Status(std::string_view)>;

// A new file if it has `write`, else an update or a removal.
struct Change {
  Key key;
  // Of a new file, the caller gives all but the number and the checksums; of an update, the version
  // and idle_seconds.
  Entry entry;
  std::function<absl::Status(Sink)> write;  // Gives all of entry.base.bytes.
  bool is_update = false;
  std::vector<RowUpdate> rows;  // Of an update; there may be none.
};

// An entry with its files, which stay readable whatever becomes of it.
struct Opened {
  Key key;
  Entry entry;
  FilePtr base;
  FilePtr log;  // Null if it has none.

  size_t data_bytes() const { return ByteSize(entry.dtype, entry.shape); }
  size_t data_offset() const { return entry.base.bytes - data_bytes(); }
  // Gives all of the base, in pieces. DATA_LOSS at the end unless it matches its checksum.
  absl::Status ReadBase(Sink take) const;
  absl::Status Replay(const MemoryGrant& grant, TableEditor edit) const;
};

// Thread-safe, and its methods block. No two commits at a time may have the same key.
class Folder {
 public:
  static absl::StatusOr<std::unique_ptr<Folder>> Open(std::unique_ptr<FileSystem> files,
                                                      uint64_t max_bytes, MemoryGrant grant);

  Manifest& manifest() { return *manifest_; }

  // All or none. They are of one namespace, whose files may total `quota` bytes unless that is 0.
  absl::Status Commit(absl::Span<Change> changes, uint64_t quota);

  // ABORTED if the key has another version by now.
  absl::StatusOr<Opened> OpenEntry(const Key& key, uint64_t version);
  // Records whether that file is damaged, if it is still the key's.
  void SetDamaged(const Key& key, uint64_t file, bool damaged);

  // Writes a tensor's base anew with its log applied, while updates go on. `go_on` is asked often.
  absl::Status Fold(const Key& key, absl::FunctionRef<absl::Status()> go_on);
  // The tensors whose logs have grown long enough for that since the last call.
  std::set<Key> TakeDue();

  uint64_t used_bytes() const;

 private:
  // Has some keys to itself, among the users of one set.
  class KeyLock {
   public:
    KeyLock(absl::Mutex& mutex, std::set<Key>& taken, std::vector<Key> keys);
    KeyLock(const KeyLock&) = delete;
    KeyLock& operator=(const KeyLock&) = delete;
    ~KeyLock();

   private:
    absl::Mutex& mutex_;
    std::set<Key>& taken_;
    const std::vector<Key> keys_;
  };

  Folder(std::unique_ptr<FileSystem> files, uint64_t max_bytes, MemoryGrant grant)
      : files_(std::move(files)), max_bytes_(max_bytes), grant_(std::move(grant)) {}

  absl::Status Claim(const std::string& space, int64_t bytes, uint64_t quota);
  absl::Status WriteFiles(absl::Span<Change> changes);
  absl::Status WriteBase(Change& change);
  absl::Status WriteRows(Change& change, const Entry& old);
  absl::Status Record(absl::Span<Change> changes, std::vector<std::pair<Key, Entry>>& replaced);
  void Name(uint64_t file, Kind kind);
  void Retire(const Key& key, const Entry& entry);
  absl::StatusOr<Opened> OpenFiles(const Key& key, const Entry& entry);
  absl::StatusOr<Extent> WriteFolded(const Opened& old, uint64_t file,
                                     absl::FunctionRef<absl::Status()> go_on);
  absl::Status CommitFolded(const Opened& old, uint64_t file, Extent base);

  const std::unique_ptr<FileSystem> files_;
  const uint64_t max_bytes_;
  const MemoryGrant grant_;
  std::unique_ptr<Manifest> manifest_;
  std::atomic<uint64_t> last_file_ = 0;

  mutable absl::Mutex mutex_;  // Guards the rest, and is never held over a call of `files_`.
  std::set<Key> changing_;     // Their entries and logs.
  std::set<Key> folding_;
  std::set<Key> due_;
  std::set<uint64_t> unrecorded_damage_;  // Files, of which the manifest could not be told.
  std::map<std::string, uint64_t> used_by_;
  uint64_t used_ = 0;
};

}  // namespace tensord::durable

#endif  // TENSORD_SERVER_DURABLE_FOLDER_H_
