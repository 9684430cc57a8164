#include "kernels/cpu/pool.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <system_error>
#include <thread>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "hwy/cache_control.h"
#include "kernels/cpu/backend.h"
#include "kernels/cpu/fair_queue.h"
#include "kernels/cpu/parallel_loop.h"

namespace tensord::cpu {

struct FairQueue::Paused {
  absl::CondVar wake;
  bool resumed = false;
};

namespace {

using Clock = std::chrono::steady_clock;

// Each paused task keeps a thread. From half of this on, no heavy task begins.
constexpr int kMostPaused = 256;
// A task gives way to work that is no lighter only after this many slices. Runs of like size that
// took turns all the time would all end late.
constexpr int kSlicesAmongEquals = 25;

// About what it costs to put a thread to sleep and wake it, so that waiting this long first at
// most doubles the cost of a wait.
constexpr std::chrono::microseconds kSpinTime(50);
// A yield delays the answer by a microsecond, so the shortest waits do without.
constexpr std::chrono::microseconds kBusyTime(5);

// Yields as it waits, since the thread that it waits for may want this very core.
template <typename Condition>
bool SpinUntil(Condition condition) {
  if (condition()) return true;
  const auto start = Clock::now();
  while (true) {
    for (int i = 0; i < 16; ++i) {
      hwy::Pause();
      if (condition()) return true;
    }
    const auto waited = Clock::now() - start;
    if (waited >= kSpinTime) return false;
    if (waited >= kBusyTime) std::this_thread::yield();
  }
}

// It has `size` seats, and only a thread with a seat works. A task that pauses keeps its thread and
// leaves its seat to a spare one.
class Pool final : public Workers {
 public:
  Pool(int threads, absl::Duration time_slice)
      : size_(std::max(threads, 1)), time_slice_(absl::ToChronoNanoseconds(time_slice)) {
    const absl::MutexLock lock(mutex_);
    for (int i = 0; i < size_; ++i) threads_.emplace_back([this] { Serve(); });
  }

  ~Pool() override {
    std::vector<std::thread> threads;
    {
      const absl::MutexLock lock(mutex_);
      stopping_ = true;
      threads.swap(threads_);
    }
    wake_.SignalAll();
    seat_left_.SignalAll();
    for (std::thread& thread : threads) thread.join();
  }

  int size() const override { return size_; }

  void Post(absl::AnyInvocable<void() &&> task) override { PostAs(0, std::move(task)); }

  void PostAs(int work_class, absl::AnyInvocable<void() &&> task) {
    // Signals under the lock: once the task can run, its end may be the end of the pool.
    const absl::MutexLock lock(mutex_);
    queue_.Add(WorkingFor(), work_class, std::move(task));
    CountWaiting(1);
    news_.fetch_add(1, std::memory_order_relaxed);
    if (waiting_ > spinning_) wake_.Signal();
  }

  void ParallelFor(int64_t count, absl::FunctionRef<void(int64_t)> piece) override {
    if (count <= 1 || size_ == 1) {
      for (int64_t i = 0; i < count; ++i) piece(i);
      return;
    }
    ParallelLoop loop(count, size_, piece);
    {
      const absl::MutexLock lock(mutex_);
      loops_.push_back(&loop);
      Recruit(loop);
      news_.fetch_add(1, std::memory_order_relaxed);
    }
    loop.Work(0, [] { return false; });
    {
      const absl::MutexLock lock(mutex_);
      std::erase(loops_, &loop);
    }
    if (SpinUntil([&] { return !loop.has_helpers(); })) return;
    const absl::MutexLock lock(mutex_);
    while (loop.has_helpers()) {
      if (!loop.has_long_piece()) {
        helper_left_.Wait(&mutex_);
      } else if (helper_left_.WaitWithTimeout(&mutex_, absl::FromChrono(time_slice_))) {
        mutex_.unlock();
        GiveWay();
        mutex_.lock();
      }
    }
  }

  static absl::Duration TimePaused() {
    return Current() != nullptr ? absl::FromChrono(Current()->paused) : absl::ZeroDuration();
  }

 private:
  // What a thread does in its seat.
  struct Stint {
    Pool& pool;
    FairQueue::Flow* flow = nullptr;  // Null for one that helps with another's pieces.
    // A task is charged until then; a helper has kept others waiting since then, if it is set.
    Clock::time_point since;
    std::chrono::nanoseconds charged{};  // Since it last got a seat.
    std::chrono::nanoseconds paused{};
    ParallelLoop* helped = nullptr;
    bool seated = true;
  };

  static Stint*& Current() {
    thread_local Stint* stint = nullptr;
    return stint;
  }

  void Serve() {
    pthread_setname_np(pthread_self(), "tensord-worker");
    SetGiveWay([] {
      Stint* stint = Current();
      if (stint == nullptr || !stint->pool.has_tasks_.load(std::memory_order_relaxed)) return;
      stint->flow != nullptr ? stint->pool.Pause(*stint) : stint->pool.Stand(*stint);
    });
    const absl::MutexLock lock(mutex_);
    for (;;) {
      while (free_seats_ == 0 && !stopping_) seat_left_.Wait(&mutex_);
      if (free_seats_ == 0) return;
      --free_seats_;
      if (!Sit()) return;
    }
  }

  // Works until the seat goes to another thread, or, returning false, until the pool ends.
  bool Sit() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    bool worth_spinning = false;
    while (true) {
      FairQueue::Flow* flow = waiting_ != 0 ? queue_.Next(MayBeginHeavy()) : nullptr;
      if (flow != nullptr && !flow->paused.empty()) {
        Resume(*flow);
        return true;
      }
      if (flow != nullptr) {
        RunTask(*flow);
        worth_spinning = true;
      } else if (ParallelLoop* loop = OpenLoop()) {
        if (!Help(*loop)) return true;
        worth_spinning = true;
      } else if (stopping_) {
        return false;
      } else if (worth_spinning) {
        Spin();
        worth_spinning = false;
      } else {
        wake_.Wait(&mutex_);
        // Woken too late to help, a thread is still likely to be wanted again soon.
        worth_spinning = true;
      }
    }
  }

  bool MayBeginHeavy() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return paused_ < kMostPaused / 2;
  }

  void CountWaiting(int more) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    waiting_ += more;
    has_tasks_.store(waiting_ != 0, std::memory_order_relaxed);
  }

  void RunTask(FairQueue::Flow& flow) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    FairQueue::Task task = std::move(flow.tasks.front());
    flow.tasks.pop_front();
    CountWaiting(-1);
    ++running_;
    WorkFor(flow.client->id);
    mutex_.unlock();
    Stint stint{*this, &flow, Clock::now()};
    Current() = &stint;
    std::exchange(task, nullptr)();
    Current() = nullptr;
    const Clock::time_point end = Clock::now();
    mutex_.lock();
    --running_;
    queue_.Charge(flow, end - stint.since);
    queue_.Finish(flow);
  }

  // Pauses the task if its slice is over, no seat is about to come free, and it is another's turn.
  void Pause(Stint& stint) {
    const Clock::time_point now = Clock::now();
    if (now - stint.since < time_slice_) return;
    const absl::MutexLock lock(mutex_);
    stint.charged += now - stint.since;
    queue_.Charge(*stint.flow, now - std::exchange(stint.since, now));
    if (running_ < size_) return;
    if (stint.charged / kSlicesAmongEquals < time_slice_ && !queue_.OwesLighter(*stint.flow))
      return;
    if (queue_.Next(MayBeginHeavy(), stint.flow) == stint.flow || !HaveSpare()) return;
    FairQueue::Paused paused;
    stint.flow->paused.push_back(&paused);
    CountWaiting(1);
    ++paused_;
    --running_;
    ++free_seats_;
    seat_left_.Signal();
    while (!paused.resumed) paused.wake.Wait(&mutex_);
    stint.since = Clock::now();
    stint.charged = {};
    stint.paused += stint.since - now;
  }

  // A helper cannot pause, since the loop's owner may wait for it in a seat. So if its piece keeps
  // tasks waiting, it leaves its seat and finishes the piece standing.
  void Stand(Stint& stint) {
    if (!stint.seated) return;
    const Clock::time_point now = Clock::now();
    if (stint.since == Clock::time_point()) stint.since = now;
    if (now - stint.since < time_slice_) return;
    stint.since = now;
    const absl::MutexLock lock(mutex_);
    if (!HaveSpare()) return;
    stint.seated = false;
    stint.helped->set_has_long_piece();
    helper_left_.SignalAll();
    ++standing_;
    ++free_seats_;
    seat_left_.Signal();
  }

  bool HaveSpare() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (stopping_ || paused_ + standing_ >= kMostPaused) return false;
    if (std::ssize(threads_) > size_ + paused_ + standing_) return true;
    try {
      threads_.emplace_back([this] { Serve(); });
    } catch (const std::system_error&) {
      return false;
    }
    return true;
  }

  void Resume(FairQueue::Flow& flow) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    FairQueue::Paused& paused = *flow.paused.front();
    flow.paused.pop_front();
    CountWaiting(-1);
    --paused_;
    ++running_;
    paused.resumed = true;
    paused.wake.Signal();
  }

  ParallelLoop* OpenLoop() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const auto open = std::ranges::find_if(
        loops_, [](const ParallelLoop* loop) { return loop->free_seats() > 0; });
    return open == loops_.end() ? nullptr : *open;
  }

  // Returns whether the thread still has its seat.
  bool Help(ParallelLoop& loop) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const int lane = loop.Join();
    Recruit(loop);
    mutex_.unlock();
    Stint stint{.pool = *this, .helped = &loop};
    Current() = &stint;
    loop.Work(lane, [&] { return !stint.seated || has_tasks_.load(std::memory_order_relaxed); });
    Current() = nullptr;
    mutex_.lock();
    if (loop.Leave()) helper_left_.SignalAll();
    standing_ -= stint.seated ? 0 : 1;
    return stint.seated;
  }

  // Each thread wakes at most two, so that no one of them pays for waking all.
  void Recruit(const ParallelLoop& loop) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    for (int i = std::min(2, loop.free_seats() - spinning_); i > 0; --i) wake_.Signal();
  }

  void Spin() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const uint64_t seen = news_.load(std::memory_order_relaxed);
    ++spinning_;
    mutex_.unlock();
    SpinUntil([&] { return news_.load(std::memory_order_relaxed) != seen; });
    mutex_.lock();
    --spinning_;
  }

  const int size_;
  const std::chrono::nanoseconds time_slice_;
  absl::Mutex mutex_;
  absl::CondVar wake_;
  absl::CondVar helper_left_;
  absl::CondVar seat_left_;
  FairQueue queue_ ABSL_GUARDED_BY(mutex_);
  int free_seats_ ABSL_GUARDED_BY(mutex_) = size_;
  int standing_ ABSL_GUARDED_BY(mutex_) = 0;
  // Tasks: in a seat, paused, and either paused or not begun.
  int running_ ABSL_GUARDED_BY(mutex_) = 0;
  int paused_ ABSL_GUARDED_BY(mutex_) = 0;
  int waiting_ ABSL_GUARDED_BY(mutex_) = 0;
  std::vector<ParallelLoop*> loops_ ABSL_GUARDED_BY(mutex_);
  // Threads that will look for work again without being woken.
  int spinning_ ABSL_GUARDED_BY(mutex_) = 0;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  // Written under the lock, and watched without it.
  std::atomic<bool> has_tasks_ = false;
  std::atomic<uint64_t> news_ = 0;
  std::vector<std::thread> threads_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

std::unique_ptr<Workers> StartWorkers(int threads, absl::Duration time_slice) {
  return std::make_unique<Pool>(threads, time_slice);
}

std::unique_ptr<Workers> StartWorkers(int threads) {
  return StartWorkers(threads, absl::InfiniteDuration());
}

absl::Duration TimePaused() { return Pool::TimePaused(); }

void PostWork(Workers& workers, size_t work_bytes, absl::AnyInvocable<void() &&> task) {
  if (auto* pool = dynamic_cast<Pool*>(&workers)) {
    pool->PostAs(WorkClass(work_bytes), std::move(task));
  } else {
    workers.Post(std::move(task));
  }
}

}  // namespace tensord::cpu
