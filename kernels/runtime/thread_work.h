// Whose work the calling thread does, for the code that is too far from a request to be told.
#ifndef TENSORD_KERNELS_RUNTIME_THREAD_WORK_H_
#define TENSORD_KERNELS_RUNTIME_THREAD_WORK_H_

#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "kernels/runtime/cancellation.h"

namespace tensord {

// What this thread posts from now on counts against `client`'s share of the pool. A task starts out
// working for the client that posted it. A coroutine says so again after a wait that others end.
void WorkFor(uint64_t client);
uint64_t WorkingFor();

// Work of like size waits in one queue, so that none waits behind what is far longer.
inline constexpr int kWorkClasses = 3;
constexpr int WorkClass(size_t work_bytes) {
  return (work_bytes > size_t{64} << 20 ? 1 : 0) + (work_bytes > size_t{4} << 30 ? 1 : 0);
}

// On a thread of the pool whose time slice is over, waits while other work has its turn. The caller
// must hold no lock.
void GiveWay();
// For the pool: what GiveWay does on this thread. Null for nothing.
void SetGiveWay(void (*give_way)());

// For each round of a long loop that is no kernel: gives way, and fails if the work is stopped.
absl::Status Checkpoint();

// While it lives, Checkpoint on this thread asks `cancellation`. It must not span a co_await.
class Interruptible {
 public:
  explicit Interruptible(const Cancellation& cancellation);
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;
  ~Interruptible();

 private:
  const Cancellation* const outer_;
};

}  // namespace tensord

#endif  // TENSORD_KERNELS_RUNTIME_THREAD_WORK_H_
