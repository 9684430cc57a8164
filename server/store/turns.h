#ifndef TENSORD_SERVER_STORE_TURNS_H_
#define TENSORD_SERVER_STORE_TURNS_H_

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/any_invocable.h"
#include "absl/synchronization/mutex.h"
#include "absl/types/span.h"
#include "kernels/runtime/workers.h"
#include "server/store/scope.h"

namespace tensord {

// Lets the writers of a name go one at a time, first come first served. A run that stores over its
// own input holds the turn from its read to its commit, so no update is lost. Readers take none.
// A writer joins the queues of all its names at once, so there is no deadlock. Thread-safe.
class Turns {
  struct Ticket;
  struct Leave {
    void operator()(Ticket* ticket) const;
  };

 public:
  // Held until destroyed.
  using Turn = std::unique_ptr<Ticket, Leave>;

  explicit Turns(Workers& workers) : workers_(workers) {}

  // Calls `granted` within this call if the names are free, and otherwise later, in the pool.
  void Take(const Scope& scope, absl::Span<const std::string_view> names,
            absl::AnyInvocable<void(Turn) &&> granted);

 private:
  void Release(Ticket& ticket);

  Workers& workers_;
  absl::Mutex mutex_;
  // The front of each queue has the turn, or waits for another of its names.
  absl::flat_hash_map<std::string, std::deque<Ticket*>> queues_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensord

#endif  // TENSORD_SERVER_STORE_TURNS_H_
