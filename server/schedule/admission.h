#ifndef TENSORD_SERVER_SCHEDULE_ADMISSION_H_
#define TENSORD_SERVER_SCHEDULE_ADMISSION_H_

#include <deque>
#include <list>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "kernels/runtime/cancellation.h"
#include "kernels/runtime/workers.h"
#include "kernels/tensor/buffer.h"
#include "server/schedule/request.h"
#include "server/store/usage.h"

namespace tensord {

struct AdmissionOptions {
  size_t max_resident = SIZE_MAX;
  size_t max_queued = SIZE_MAX;  // The messages of all that wait; at most half the limit anyway.
  Usage* usage = nullptr;        // Without it, quotas see only host memory.
};

// Counts host memory and the quota of each space, and makes runs wait for them. A client's runs go
// in order, and the client that holds least goes first.
//
// A sixteenth of the limit is kept for small requests, so that neither large ones nor resident
// tensors starve them; and while a large request waits, small ones stay within that share, so that
// they do not starve it. Thread-safe; outlives all its reservations. A null Caller is the server.
class Admission {
  struct Space;

 public:
  struct Request {
    size_t bytes = 0;
    size_t held_bytes = 0;  // The messages that it keeps in memory while it waits.
    const Cancellation* cancellation = nullptr;
    const Caller* caller = nullptr;
  };
  using Granted = absl::AnyInvocable<void(absl::StatusOr<Reservation>) &&>;

  // A change to a space's names that is under way. What it will free is lent to the space until
  // then, so that a tensor can be replaced at the quota and at --max-resident-memory.
  class Change {
   public:
    Change(Admission& admission, const Caller& caller);
    Change(const Change&) = delete;
    Change& operator=(const Change&) = delete;
    ~Change();

    // Both are sums of Usage::Cost.
    void WillFree(size_t bytes);
    // Fails if adding `bytes` would leave the space above its quota, and fuller than it is.
    absl::Status CheckAdding(size_t bytes) const;
    // The same, and keeps the room from other changes. At most once.
    absl::Status WillAdd(size_t bytes);

   private:
    absl::Status Check(size_t bytes) const;

    Admission& admission_;
    Space* space_;
    size_t freed_ = 0;
    size_t promised_ = 0;
  };

  Admission(size_t limit, absl::Duration max_wait, Workers& workers,
            const AdmissionOptions& options = {});

  // What runs may hold beyond a quota, so that a full space can still be read and changed.
  static size_t Headroom(size_t quota);
  // Whether a writer needs a Change.
  bool Restricts(const Caller& caller) const {
    return caller.scope.quota != 0 || max_resident_ < limit_ - small_share_;
  }

  // The bytes if there is no need to wait for them. UNAVAILABLE means only that there is.
  absl::StatusOr<Reservation> TryAdmit(size_t bytes, const Caller* caller = nullptr);

  // RESOURCE_EXHAUSTED if it could not fit even alone, and UNAVAILABLE if the queue is full or the
  // wait too long. Calls `granted` within this call if it has not queued, and otherwise in the
  // pool.
  void Admit(const Request& request, Granted granted);

  // Fails if the quota has no room for a run of `bytes`, even alone. For memory on a GPU.
  absl::Status CheckQuota(const Caller& caller, size_t bytes);

  // Counts a host buffer as resident from now on. It is either resident already or not yet shared.
  // A replica is the server's choice, and so counts against no quota.
  absl::Status MakeResident(Buffer& buffer, bool is_replica = false);

  // Ends the waits that are cancelled or have lasted too long. Call it several times a second.
  void DropStopped();

  // Whether the caller's client holds more than its share while one that holds less waits.
  bool Crowds(const Caller& caller);

  size_t limit() const { return limit_; }
  size_t used() const;
  size_t waiting() const;

 private:
  // All that follows is guarded by the mutex.
  enum class Kind : uint8_t { kSmall, kLarge, kResident };
  struct Client;

  struct Waiter {
    Request request;
    absl::Time since;
    Granted granted;
  };

  // One kind of use by one client; or for kResident, which has no client, by one space.
  struct Pool final : Budget {
    Pool(Admission& admission, Kind kind, Space& space, Client* client)
        : admission(admission), kind(kind), space(space), client(client) {}
    absl::Status TryTake(size_t bytes) override;
    void Give(size_t bytes) override;

    Admission& admission;
    const Kind kind;
    Space& space;
    Client* const client;
    size_t used = 0;
    std::list<Waiter> queue;
  };

  struct Client {
    Client(Admission& admission, Space& space)
        : small(admission, Kind::kSmall, space, this),
          large(admission, Kind::kLarge, space, this) {}
    size_t held() const { return small.used + large.used; }
    bool idle() const { return held() == 0 && small.queue.empty() && large.queue.empty(); }

    Pool small;
    Pool large;
    uint64_t id = 0;
    size_t queued = 0;  // The messages of its waiters.
    bool crowds = false;
    bool seen = false;  // Since the last sweep.
  };

  struct Space {
    explicit Space(Admission& admission) : resident(admission, Kind::kResident, *this, nullptr) {}
    size_t stored() const { return usage != nullptr ? usage->load() : 0; }
    // Old versions count for as long as they are read.
    size_t kept() const { return std::max(stored(), resident.used); }
    size_t ceiling() const { return quota + std::min(lent, quota) + Headroom(quota); }

    std::string name;
    size_t quota = 0;
    const std::atomic<size_t>* usage = nullptr;
    Pool resident;
    size_t running = 0;
    size_t lent = 0;
    size_t promised = 0;
    absl::flat_hash_map<uint64_t, Client*> clients;
    // An empty reservation may still point to a client that has gone, so none is ever freed.
    std::deque<Client> storage;
    std::vector<Client*> spare;
  };

  Client& ClientOf(const Caller* caller) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Space& SpaceOf(std::string_view name) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool IsSmall(size_t bytes) const;
  Pool& PoolFor(size_t bytes, const Caller* caller) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::vector<Pool*>& Queues(Kind kind) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  size_t& Used(Kind kind) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Add(Pool& pool, size_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Subtract(Pool& pool, size_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  size_t Total() const ABSL_SHARED_LOCKS_REQUIRED(mutex_);

  absl::StatusOr<Reservation> TakeNow(Pool& pool, size_t bytes)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool Fits(const Pool& pool, size_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  static bool FitsQuota(const Space& space, size_t bytes);
  absl::Status CouldEverFit(const Space& space, size_t bytes) const
      ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  static absl::Status CouldEverFitQuota(const Space& space, size_t bytes);
  absl::Status Overloaded(const Space& space, size_t bytes, std::string_view why) const
      ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  bool QueueHasRoom(const Client& client, size_t held_bytes) const
      ABSL_SHARED_LOCKS_REQUIRED(mutex_);

  // The pool whose first waiter goes next, or null. One that waits for its quota holds up no other.
  Pool* Next(Kind kind) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Answer(Pool& pool, std::list<Waiter>::iterator waiter, absl::StatusOr<Reservation> answer)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void GrantFirst(Pool& pool) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Wake() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Review(absl::Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Sweep() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const size_t limit_;
  const size_t small_share_;
  const size_t max_resident_;
  const size_t max_queued_;
  const absl::Duration max_wait_;
  Workers& workers_;
  Usage* const usage_;

  mutable absl::Mutex mutex_;
  absl::node_hash_map<std::string, Space> spaces_ ABSL_GUARDED_BY(mutex_);
  Client* last_client_ ABSL_GUARDED_BY(mutex_) = nullptr;
  size_t small_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t large_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t resident_ ABSL_GUARDED_BY(mutex_) = 0;
  // The pools that have waiters.
  std::vector<Pool*> small_queues_ ABSL_GUARDED_BY(mutex_);
  std::vector<Pool*> large_queues_ ABSL_GUARDED_BY(mutex_);
  size_t waiting_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t queued_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Time next_review_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensord

#endif  // TENSORD_SERVER_SCHEDULE_ADMISSION_H_
