#ifndef TENSORD_SERVER_MODELS_WAIT_H_
#define TENSORD_SERVER_MODELS_WAIT_H_

#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/synchronization/notification.h"
#include "kernels/runtime/task.h"

namespace tensord {

template <typename T>
Detached Deliver(Task<T> task, std::optional<T>* result, absl::Notification* done) {
  result->emplace(co_await task);
  done->Notify();
}

// Blocks until a task is done, and calls `meanwhile` now and then. Only for the model folder's own
// threads: one of the pool's could wait for itself.
template <typename T>
T Wait(Task<T> task, absl::FunctionRef<void()> meanwhile = [] {}) {
  std::optional<T> result;
  absl::Notification done;
  Deliver(std::move(task), &result, &done);
  while (!done.WaitForNotificationWithTimeout(absl::Milliseconds(20))) meanwhile();
  return *std::move(result);
}

}  // namespace tensord

#endif  // TENSORD_SERVER_MODELS_WAIT_H_
