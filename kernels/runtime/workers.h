#ifndef TENSORD_KERNELS_RUNTIME_WORKERS_H_
#define TENSORD_KERNELS_RUNTIME_WORKERS_H_

#include <cstdint>

#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"

namespace tensord {

// The one CPU pool, which runs both whole requests and the pieces of large kernels. Thread-safe.
class Workers {
 public:
  virtual ~Workers() = default;

  virtual int size() const = 0;

  // Runs `task` on a pool thread, never within this call. Tasks of one client and class start in
  // order, and a thread that is only helping with another's pieces turns to them at its next piece.
  virtual void Post(absl::AnyInvocable<void() &&> task) = 0;

  // Calls piece(0) to piece(count - 1), on this thread and on idle pool threads, at most size() at
  // a time, and returns when all are done. Any number of threads may call it at once.
  virtual void ParallelFor(int64_t count, absl::FunctionRef<void(int64_t)> piece) = 0;
};

}  // namespace tensord

#endif  // TENSORD_KERNELS_RUNTIME_WORKERS_H_
