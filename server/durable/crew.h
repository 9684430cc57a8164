#ifndef TENSORD_SERVER_DURABLE_CREW_H_
#define TENSORD_SERVER_DURABLE_CREW_H_

#include <deque>
#include <thread>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/synchronization/mutex.h"

namespace tensord::durable {

// Threads that may wait for the disk, started as they are needed. Thread-safe.
class Crew {
 public:
  explicit Crew(size_t most_threads) : most_threads_(most_threads) {}
  // Waits for all that was posted.
  ~Crew() {
    {
      const absl::MutexLock lock(mutex_);
      closing_ = true;
    }
    for (std::thread& thread : threads_) thread.join();
  }

  void Post(absl::AnyInvocable<void() &&> task) {
    const absl::MutexLock lock(mutex_);
    tasks_.push_back(std::move(task));
    if (++unfinished_ > threads_.size() && threads_.size() < most_threads_) {
      threads_.emplace_back([this] { Work(); });
    }
  }

 private:
  void Work() {
    const auto ready = [this] { return closing_ || !tasks_.empty(); };
    for (bool first = true;; first = false) {
      absl::AnyInvocable<void() &&> task;
      {
        const absl::MutexLock lock(mutex_);
        if (!first) --unfinished_;
        mutex_.Await(absl::Condition(&ready));
        if (tasks_.empty()) return;
        task = std::move(tasks_.front());
        tasks_.pop_front();
      }
      std::move(task)();
    }
  }

  const size_t most_threads_;
  absl::Mutex mutex_;  // Guards the rest.
  std::deque<absl::AnyInvocable<void() &&>> tasks_;
  std::vector<std::thread> threads_;
  size_t unfinished_ = 0;
  bool closing_ = false;
};

}  // namespace tensord::durable

#endif  // TENSORD_SERVER_DURABLE_CREW_H_
