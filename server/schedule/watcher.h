#ifndef TENSORD_SERVER_SCHEDULE_WATCHER_H_
#define TENSORD_SERVER_SCHEDULE_WATCHER_H_

#include <memory>
#include <thread>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace tensord {

// Waits for conditions that nothing announces, such as gRPC letting go of a buffer, by asking again
// and again on one thread of its own. That starts at the first use, and sleeps while there is
// nothing to ask. Thread-safe. No wait is left when it is destroyed.
class Watcher {
 public:
  Watcher() = default;
  Watcher(const Watcher&) = delete;
  Watcher& operator=(const Watcher&) = delete;
  ~Watcher();

  // Calls `done` once `condition` holds or `patience` has run out, with whether it holds. That is
  // on the watcher's thread, so it must be brief. `condition` stays valid until then.
  void Await(absl::FunctionRef<bool()> condition, absl::Duration patience,
             absl::AnyInvocable<void(bool) &&> done);

 private:
  struct Wait {
    absl::FunctionRef<bool()> condition;
    absl::Time give_up;
    absl::AnyInvocable<void(bool) &&> done;
  };

  void Watch();

  absl::Mutex mutex_;
  std::vector<std::unique_ptr<Wait>> waits_ ABSL_GUARDED_BY(mutex_);
  bool closing_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace tensord

#endif  // TENSORD_SERVER_SCHEDULE_WATCHER_H_
