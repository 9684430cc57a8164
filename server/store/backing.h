#ifndef TENSORD_SERVER_STORE_BACKING_H_
#define TENSORD_SERVER_STORE_BACKING_H_

#include "kernels/runtime/cancellation.h"
#include "server/store/store.h"

namespace tensord {

// The disk behind a store's durable names. Thread-safe; no method blocks.
class Backing {
 public:
  virtual ~Backing() = default;

  // Puts the durable ones of `writes` on disk and takes `removals` off it, all or none, and goes on
  // in the pool. The caller has their turn. Copies from a GPU are charged to `memory`.
  virtual Task<absl::Status> Save(const Scope& scope, absl::Span<const Store::Write> writes,
                                  absl::Span<const std::string_view> removals,
                                  const Cancellation& cancellation, Reservation& memory) = 0;

  // Starts to read a tensor that has only a placeholder, and later calls Store::FinishLoad, unless
  // a newer version is about to be committed. Is called under the store's lock.
  virtual void Load(const Scope& scope, std::string_view name, ResidentPtr unread) = 0;
};

// The buffer of a tensor that is still on disk. It has no bytes, but may hold their charge.
class Placeholder final : public Buffer {
 public:
  explicit Placeholder(Accelerator* home) : Buffer(nullptr, 0, home) {}
};

// FAILED_PRECONDITION, for a request that sets `durable` on a server without a backing.
absl::Status NoDataFolder();

// The first half of a commit that asks for the disk or changes a durable name. If it succeeds, the
// caller must go on to Store::Commit with `promise`, which then cannot fail.
Task<absl::Status> SaveToDisk(Store& store, Store::Hold& promise, const Scope& scope,
                              absl::Span<Store::Write> writes,
                              absl::Span<const std::string_view> releases,
                              const Cancellation& cancellation, Reservation& memory);

// Both halves. Returns how many of `releases` existed.
Task<absl::StatusOr<int>> CommitDurably(Store& store, const Scope& scope,
                                        absl::Span<Store::Write> writes,
                                        absl::Span<const std::string_view> releases,
                                        const Cancellation& cancellation, Reservation& memory);

}  // namespace tensord

#endif  // TENSORD_SERVER_STORE_BACKING_H_
