#include "server/models/folder_server.h"

#include <deque>
#include <thread>

#include "absl/synchronization/notification.h"
#include "server/models/catalog.h"
#include "server/telemetry/log.h"

namespace tensord {
namespace {

// How long a process that opens a mapped file for writing may wait before its copying begins.
constexpr absl::Duration kGuardPeriod = absl::Milliseconds(100);

class ThreadedFolder final : public FolderServer {
 public:
  ThreadedFolder(const std::string& path, std::string_view space, Scheduler& scheduler,
                 Programs& programs)
      : workers_(scheduler.parts().workers),
        caller_{.scope = {.space = std::string(space)}, .cancellation = Cancellation()},
        catalog_(path, scheduler, programs, caller_) {}

  ~ThreadedFolder() override {
    Stop();
    if (loader_.joinable()) loader_.join();
    closing_.Notify();
    if (guard_.joinable()) guard_.join();
  }

  absl::Status Announce() { return catalog_.Announce(); }

  void Start(std::function<void()> after_change) override {
    after_change_ = std::move(after_change);
    loader_ = std::thread([this] { Serve(); });
    guard_ = std::thread([this] {
      while (!closing_.WaitForNotificationWithTimeout(kGuardPeriod)) catalog_.GuardFiles();
    });
  }

  bool ready() const override { return ready_; }
  std::vector<ModelStatus> List() const override { return catalog_.List(); }

  Task<absl::Status> Reload(std::string name) override { return Ask(std::move(name), false); }
  Task<absl::Status> Unload(std::string name) override { return Ask(std::move(name), true); }
  void ReloadSoon() override { Enqueue("", /*unload=*/false, nullptr); }

  void Stop() override {
    caller_.cancellation.Cancel();
    const absl::MutexLock lock(mutex_);
    stopped_ = true;
    for (Change& change : std::exchange(queue_, {})) Answer(change, DrainingError());
    mutex_.Await(absl::Condition(+[](bool* telling) { return !*telling; }, &telling_));
  }

 private:
  using Done = std::function<void(absl::Status)>;

  struct Change {
    std::string name;
    bool unload = false;
    std::vector<Done> waiters;
  };

  Task<absl::Status> Ask(std::string name, bool unload) {
    const auto enqueue = [&](auto done) { Enqueue(name, unload, done); };
    co_return co_await Await<absl::Status>(enqueue);
  }

  void Enqueue(const std::string& name, bool unload, Done done) {
    const absl::MutexLock lock(mutex_);
    // One that has not begun will see all that this caller has written.
    if (queue_.empty() || queue_.back().name != name || queue_.back().unload != unload) {
      queue_.push_back({.name = name, .unload = unload});
    }
    if (done) queue_.back().waiters.push_back(std::move(done));
    if (!stopped_) return;
    Answer(queue_.back(), DrainingError());
    queue_.clear();
  }

  void Answer(Change& change, const absl::Status& status) {
    for (Done& done : change.waiters) {
      workers_.Post([done = std::move(done), status] { done(status); });
    }
  }

  bool HasWork() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return stopped_ || !queue_.empty(); }

  void Serve() {
    for (Change change;;) {
      const absl::Status status =
          change.unload ? catalog_.Unload(change.name) : catalog_.Reload(change.name);
      if (!status.ok() && !caller_.cancellation.stopped()) {
        Log(LogLevel::kError, absl::StrCat("the models are unchanged: ", status.message()));
      }
      Tell();
      Answer(change, status);
      const absl::MutexLock lock(mutex_, absl::Condition(this, &ThreadedFolder::HasWork));
      if (stopped_) return;
      change = std::move(queue_.front());
      queue_.pop_front();
    }
  }

  void Tell() {
    {
      const absl::MutexLock lock(mutex_);
      if (caller_.cancellation.stopped()) return;
      telling_ = true;
    }
    ready_ = true;
    after_change_();
    const absl::MutexLock lock(mutex_);
    telling_ = false;
  }

  Workers& workers_;
  Caller caller_;
  Catalog catalog_;
  std::function<void()> after_change_;
  std::atomic<bool> ready_ = false;
  absl::Notification closing_;
  absl::Mutex mutex_;
  std::deque<Change> queue_ ABSL_GUARDED_BY(mutex_);
  bool stopped_ ABSL_GUARDED_BY(mutex_) = false;
  bool telling_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread loader_;
  std::thread guard_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<FolderServer>> FolderServer::Open(const std::string& path,
                                                                 std::string_view space,
                                                                 Scheduler& scheduler,
                                                                 Programs& programs) {
  auto folder = std::make_unique<ThreadedFolder>(path, space, scheduler, programs);
  TD_RETURN_IF_ERROR(folder->Announce());
  return folder;
}

}  // namespace tensord
