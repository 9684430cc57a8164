#include "server/schedule/watcher.h"

#include "absl/time/clock.h"

namespace tensord {

Watcher::~Watcher() {
  {
    const absl::MutexLock lock(mutex_);
    closing_ = true;
  }
  if (thread_.joinable()) thread_.join();
}

void Watcher::Await(absl::FunctionRef<bool()> condition, absl::Duration patience,
                    absl::AnyInvocable<void(bool) &&> done) {
  const absl::MutexLock lock(mutex_);
  waits_.push_back(std::make_unique<Wait>(condition, absl::Now() + patience, std::move(done)));
  if (!thread_.joinable()) thread_ = std::thread([this] { Watch(); });
}

void Watcher::Watch() {
  // About as long as a small lookup keeps its table.
  constexpr absl::Duration kInterval = absl::Microseconds(20);
  std::vector<std::unique_ptr<Wait>> open;
  const auto has_work = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return closing_ || !waits_.empty();
  };
  for (;;) {
    {
      const absl::MutexLock lock(mutex_);
      if (open.empty()) mutex_.Await(absl::Condition(&has_work));
      if (closing_) return;
      for (auto& wait : std::exchange(waits_, {})) open.push_back(std::move(wait));
    }
    std::erase_if(open, [](const std::unique_ptr<Wait>& wait) {
      const bool holds = wait->condition();
      if (!holds && absl::Now() < wait->give_up) return false;
      std::move(wait->done)(holds);
      return true;
    });
    if (!open.empty()) absl::SleepFor(kInterval);
  }
}

}  // namespace tensord
