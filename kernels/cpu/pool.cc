#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <deque>
#include <thread>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "hwy/cache_control.h"
#include "kernels/cpu/backend.h"

namespace tensord::cpu {
namespace {

// About what it costs to put a thread to sleep and wake it, so that waiting this long first at
// most doubles the cost of a wait.
constexpr std::chrono::microseconds kSpinTime(50);
// A yield delays the answer by a microsecond, so the shortest waits do without.
constexpr std::chrono::microseconds kBusyTime(5);

// Yields as it waits, since the thread that it waits for may want this very core.
template <typename Condition>
bool SpinUntil(Condition condition) {
  if (condition()) return true;
  const auto start = std::chrono::steady_clock::now();
  while (true) {
    for (int i = 0; i < 16; ++i) {
      hwy::Pause();
      if (condition()) return true;
    }
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited >= kSpinTime) return false;
    if (waited >= kBusyTime) std::this_thread::yield();
  }
}

// One call of ParallelFor. Its pieces are dealt into lanes of neighbours: each thread starts on a
// lane of its own, which keeps its memory accesses sequential, and then takes from the others.
class Loop {
 public:
  Loop(int64_t count, int threads, absl::FunctionRef<void(int64_t)> piece)
      : piece_(piece),
        seats_(static_cast<int>(std::min<int64_t>(count, threads)) - 1),
        lane_count_(std::min(seats_ + 1, kMostLanes)) {
    int64_t begin = 0;
    for (int i = 0; i < lane_count_; ++i) {
      lanes_[i].next.store(begin, std::memory_order_relaxed);
      begin += (count - begin) / (lane_count_ - i);
      lanes_[i].end = begin;
    }
  }

  // Runs pieces until none is left to start, or until `leave` says so.
  template <typename Leave>
  void Work(int first_lane, Leave leave) {
    for (int i = 0; i < lane_count_; ++i) {
      Lane& lane = lanes_[(first_lane + i) % lane_count_];
      while (lane.next.load(std::memory_order_relaxed) < lane.end) {
        if (leave()) return;
        const int64_t index = lane.next.fetch_add(1, std::memory_order_relaxed);
        if (index < lane.end) piece_(index);
      }
    }
    dealt_.store(true, std::memory_order_relaxed);
  }

  int free_seats() const { return dealt_.load(std::memory_order_relaxed) ? 0 : seats_ - helpers_; }
  bool has_helpers() const { return helpers_ != 0; }
  // Returns the helper's first lane.
  int Join() { return ++helpers_; }
  // Returns whether this was the last helper. The loop may be gone as soon as that one has left.
  bool Leave() { return --helpers_ == 0; }

 private:
  static constexpr int kMostLanes = 32;

  struct alignas(64) Lane {
    std::atomic<int64_t> next;
    int64_t end = 0;
  };

  std::array<Lane, kMostLanes> lanes_;
  const absl::FunctionRef<void(int64_t)> piece_;
  const int seats_;
  const int lane_count_;
  std::atomic<int> helpers_ = 0;
  std::atomic<bool> dealt_ = false;
};

class Pool final : public Workers {
 public:
  explicit Pool(int threads) : size_(std::max(threads, 1)) {
    threads_.reserve(size_);
    for (int i = 0; i < size_; ++i) threads_.emplace_back([this] { Serve(); });
  }

  ~Pool() override {
    {
      const absl::MutexLock lock(mutex_);
      stopping_ = true;
    }
    wake_.SignalAll();
    for (std::thread& thread : threads_) thread.join();
  }

  int size() const override { return size_; }

  void Post(absl::AnyInvocable<void() &&> task) override {
    // Signals under the lock: once the task can run, its end may be the end of the pool.
    const absl::MutexLock lock(mutex_);
    tasks_.push_back(std::move(task));
    has_tasks_.store(true, std::memory_order_relaxed);
    news_.fetch_add(1, std::memory_order_relaxed);
    if (std::ssize(tasks_) > spinning_) wake_.Signal();
  }

  void ParallelFor(int64_t count, absl::FunctionRef<void(int64_t)> piece) override {
    if (count <= 1 || size_ == 1) {
      for (int64_t i = 0; i < count; ++i) piece(i);
      return;
    }
    Loop loop(count, size_, piece);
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
    while (loop.has_helpers()) helper_left_.Wait(&mutex_);
  }

 private:
  void Serve() {
    pthread_setname_np(pthread_self(), "tensord-worker");
    const absl::MutexLock lock(mutex_);
    bool worth_spinning = false;
    while (true) {
      if (RunTask() || Help()) {
        worth_spinning = true;
      } else if (stopping_) {
        return;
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

  bool RunTask() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (tasks_.empty()) return false;
    absl::AnyInvocable<void() &&> task = std::move(tasks_.front());
    tasks_.pop_front();
    has_tasks_.store(!tasks_.empty(), std::memory_order_relaxed);
    mutex_.unlock();
    std::exchange(task, nullptr)();
    mutex_.lock();
    return true;
  }

  bool Help() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const auto open =
        std::ranges::find_if(loops_, [](const Loop* loop) { return loop->free_seats() > 0; });
    if (open == loops_.end()) return false;
    Loop& loop = **open;
    const int lane = loop.Join();
    Recruit(loop);
    mutex_.unlock();
    loop.Work(lane, [this] { return has_tasks_.load(std::memory_order_relaxed); });
    mutex_.lock();
    if (loop.Leave()) helper_left_.SignalAll();
    return true;
  }

  // Each thread wakes at most two, so that no one of them pays for waking all.
  void Recruit(const Loop& loop) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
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
  absl::Mutex mutex_;
  absl::CondVar wake_;
  absl::CondVar helper_left_;
  std::deque<absl::AnyInvocable<void() &&>> tasks_ ABSL_GUARDED_BY(mutex_);
  std::vector<Loop*> loops_ ABSL_GUARDED_BY(mutex_);
  // Threads that will look for work again without being woken.
  int spinning_ ABSL_GUARDED_BY(mutex_) = 0;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  // Written under the lock, and watched without it.
  std::atomic<bool> has_tasks_ = false;
  std::atomic<uint64_t> news_ = 0;
  std::vector<std::thread> threads_;
};

}  // namespace

std::unique_ptr<Workers> StartWorkers(int threads) { return std::make_unique<Pool>(threads); }

}  // namespace tensord::cpu
