#ifndef TENSORD_SERVER_STORE_STORE_H_
#define TENSORD_SERVER_STORE_STORE_H_

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/types/span.h"
#include "kernels/runtime/task.h"
#include "server/store/resident.h"
#include "server/store/row_update.h"
#include "server/store/scope.h"
#include "server/store/usage.h"

namespace tensord {

class Backing;

// The resident tensors. Thread-safe. Names have passed Scope::CheckName, and writers hold the turn
// of each name that they change (turns.h).
class Store {
  struct Entry;

 public:
  struct Lookup {
    std::string_view name;
    uint64_t version = 0;  // ABORTED unless it is this one; 0 for any.
    ResidentPtr found;
    bool header_only = false;  // Then its buffer may be a placeholder.
  };
  struct Write {
    std::string_view name;
    Tensor tensor;
    // 0 for never; left out, as the name had it before.
    std::optional<uint32_t> idle_seconds;
    uint64_t version = 0;  // Set by Commit, or by Hold::Promise before it.
    bool durable = false;  // Hold::Promise also sets it for a name that is so already.
    bool unread = false;   // The buffer is a placeholder, and the first reader has it loaded.
    // If there are any, they turn the name's present tensor into this one.
    absl::Span<const RowUpdate> rows;
  };
  struct Listing {
    std::string name;
    ResidentPtr resident;
    uint32_t idle_seconds = 0;
    bool shared = false;  // Not the scope's own, but seen in Scope::kShared.
    bool durable = false;
  };
  struct Totals {
    size_t tensors = 0;
    size_t bytes = 0;
  };

  // Until destroyed, makes new readers of some tensors wait, and keeps those from expiring.
  class Hold {
   public:
    explicit Hold(Store& store) : store_(store) {}
    Hold(const Hold&) = delete;
    Hold& operator=(const Hold&) = delete;
    ~Hold();

    // Holds each of `writes` whose name has that very buffer now, and makes sure that all of
    // `writes` and `releases` can be committed. At most once.
    absl::Status Take(const Scope& scope, absl::Span<const Write> writes,
                      absl::Span<const std::string_view> releases);
    // In place of Take: makes sure of the same and holds nothing, but settles all that the disk
    // must know of `writes`. Returns the names that are to leave the disk.
    absl::StatusOr<std::vector<std::string_view>> Promise(
        const Scope& scope, absl::Span<Write> writes, absl::Span<const std::string_view> releases);
    // Whether `buffer` is held, and nothing can reach it but the store and one reference of the
    // caller's. From then on it may be overwritten.
    bool Unshared(const Buffer& buffer) const;

   private:
    friend class Store;

    Store& store_;
    std::vector<Entry*> entries_;
    size_t promised_ = 0;
  };

  // `usage`, if there is one, outlives it and is kept up to date.
  explicit Store(size_t max_tensors, Usage* usage = nullptr);

  // Finds all at one instant, and counts that as a use of each. If one is held or still on disk
  // it waits, and goes on in `workers`.
  Task<absl::Status> Read(const Scope& scope, absl::Span<Lookup> lookups, Workers& workers);
  // The same, but nullopt if it would have to wait.
  std::optional<absl::Status> TryRead(const Scope& scope, absl::Span<Lookup> lookups);

  // Whether the scope has the right to store or release these names. Hold::Take and Commit check
  // the same; this refuses before the work is done.
  absl::Status CheckRights(const Scope& scope, absl::Span<const std::string_view> names);

  // Takes effect at one instant, or not at all. Returns how many of `releases` existed. It cannot
  // fail with a hold that was taken for the same names.
  absl::StatusOr<int> Commit(const Scope& scope, absl::Span<Write> writes,
                             absl::Span<const std::string_view> releases, Hold* hold = nullptr);

  // Up to `limit` tensors whose names start with `prefix` and sort after `after`, in order.
  std::vector<Listing> List(const Scope& scope, std::string_view prefix, std::string_view after,
                            size_t limit) const;

  // While set, reading an absent name that begins with `file` and a slash is UNAVAILABLE.
  void SetLoading(const Scope& scope, std::string_view file, bool loading);

  void DropSpace(const std::string& space);
  // Frees what has been idle too long and is not durable. Such a tensor is hidden from then on even
  // without this.
  void Expire();
  // Makes room at `place`, which is null for the host. Returns whether there were any.
  bool DropReplicas(const Accelerator* place);

  Totals totals() const;
  // What those of the scope's own names that exist add to its usage.
  size_t CostOf(const Scope& scope, absl::Span<const std::string_view> names);

  // The rest is for durable names (backing.h). `backing` is set before any other use, if at all.
  void set_backing(Backing* backing) { backing_ = backing; }
  Backing* backing() const { return backing_; }
  // Whether a request that stores these names may set `durable`.
  absl::Status CheckDurable(absl::Span<const std::string_view> stored) const;
  // If so, a change to them must go through the disk. It stays true while the caller has the turn.
  bool AnyDurable(const Scope& scope, absl::Span<const std::string_view> names);
  // DATA_LOSS is kept for all later readers of that version.
  void FinishLoad(const Scope& scope, std::string_view name, uint64_t version,
                  absl::StatusOr<BufferPtr> buffer);
  // By space, the durable names that have been idle too long.
  std::map<std::string, std::vector<std::string>> ExpiredOnDisk() const;
  bool IsExpired(const Scope& scope, std::string_view name);
  // Whether an update may be writing to it. Takes a look at every name.
  bool IsHeld(const Buffer& buffer) const;

 private:
  struct Entry {
    ResidentPtr resident;
    uint32_t idle_seconds = 0;
    std::atomic<int64_t> last_use = 0;  // Kept up only if idle_seconds is set.

    bool held = false;
    Usage::Held* usage = nullptr;  // Its owner's.
    bool durable = false;
    bool unread = false;
    bool loading = false;
    absl::Status damage;  // Why it cannot be loaded.

    bool Expired() const;
    void Touch();
  };
  struct Reader {
    const Scope* scope;
    absl::Span<Lookup> lookups;
    absl::AnyInvocable<void(absl::Status) &&> done;  // Only posts, so a lock may be held.
  };
  using Space = std::map<std::string, Entry, std::less<>>;
  // Buffers are freed after the lock is released.
  using Graveyard = std::vector<ResidentPtr>;

  Entry* Find(const Scope& scope, std::string_view name) ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  // Find looks only among the scope's own names. This is for one that it lacks.
  Entry* FindShared(std::string_view name) ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  bool IsLoading(std::string_view space, std::string_view name) const
      ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  absl::Status CheckRight(const Scope& scope, std::string_view name)
      ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  absl::Status NotFound(const Scope& scope, std::string_view name) const
      ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  std::optional<absl::Status> ReadLocked(const Scope& scope, absl::Span<Lookup> lookups)
      ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  // How many tensors a commit adds, if the scope's rights and the limit allow that.
  absl::StatusOr<size_t> Growth(const Scope& scope, absl::Span<const Write> writes,
                                absl::Span<const std::string_view> releases)
      ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  void StartLoads(const Reader& reader) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void WakeReaders() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Retire(Entry& entry, Graveyard& graveyard) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const size_t max_tensors_;
  Usage* const usage_;
  Backing* backing_ = nullptr;
  mutable absl::Mutex mutex_;
  std::map<std::string, Space, std::less<>> spaces_ ABSL_GUARDED_BY(mutex_);
  std::set<std::pair<std::string, std::string>> loading_ ABSL_GUARDED_BY(mutex_);  // Space, file.
  uint64_t last_version_ ABSL_GUARDED_BY(mutex_);
  Totals totals_ ABSL_GUARDED_BY(mutex_);
  size_t expiring_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t promised_ ABSL_GUARDED_BY(mutex_) = 0;  // The tensors that holds may add.
  std::vector<Reader> waiting_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensord

#endif  // TENSORD_SERVER_STORE_STORE_H_
