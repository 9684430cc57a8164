#include "kernels/cuda/completions.h"

#include <pthread.h>
#include <sys/prctl.h>

namespace tensord::cuda {
namespace {

// Waking from sleep costs up to a hundred microseconds, so with work in flight the thread stays up
// this long after any news.
constexpr absl::Duration kBusySpin = absl::Milliseconds(4);
// From then on a nap is a small share of the time already waited, which bounds the delay it adds.
constexpr int kNapsPerWait = 64;
constexpr absl::Duration kLongestNap = absl::Milliseconds(1);

}  // namespace

Completions::Completions(Gpu& gpu, absl::Duration idle_spin)
    : gpu_(gpu), idle_spin_(idle_spin), thread_([this] { Run(); }) {}

Completions::~Completions() {
  {
    const absl::MutexLock lock(mutex_);
    stopping_ = true;
    signalled_.store(true, std::memory_order_relaxed);
  }
  thread_.join();
}

void Completions::When(Lane lane, Marker marker, Callback callback) {
  const absl::MutexLock lock(mutex_);
  arrived_.push_back({lane, std::move(marker), std::move(callback)});
  signalled_.store(true, std::memory_order_relaxed);
}

void Completions::Post(Callback errand) {
  const absl::MutexLock lock(mutex_);
  posted_.push_back(std::move(errand));
  signalled_.store(true, std::memory_order_relaxed);
}

bool Completions::PassedBy(const Marker& marker, Clock::time_point deadline) {
  if (std::this_thread::get_id() == thread_.get_id()) return false;
  while (Clock::now() < deadline) {
    if (gpu_.Passed(marker)) return true;
  }
  return false;
}

void Completions::Run() {
  pthread_setname_np(pthread_self(), gpu_.name().c_str());
  prctl(PR_SET_TIMERSLACK, 1000UL);  // In nanoseconds; by default a nap overruns by 50 us.
  for (absl::Duration patience; Collect(patience);) {
    patience = absl::ZeroDuration();
    for (Callback& errand : errands_) std::move(errand)();
    errands_.clear();
    if (Poll()) continue;
    const absl::Duration quiet = absl::FromChrono(Clock::now() - active_);
    const bool spins = quiet < (watched_ == 0 ? idle_spin_ : kBusySpin);
    vacant_.store(spins && watched_ == 0 && !Signalled(), std::memory_order_relaxed);
    if (spins) {
      std::this_thread::yield();
    } else {
      patience =
          watched_ == 0 ? absl::InfiniteDuration() : std::min(quiet / kNapsPerWait, kLongestNap);
    }
  }
}

bool Completions::Collect(absl::Duration patience) {
  if (patience == absl::ZeroDuration() && !Signalled()) return true;
  const absl::MutexLock lock(mutex_);
  if (!mutex_.AwaitWithTimeout(absl::Condition(this, &Completions::Signalled), patience)) {
    return true;
  }
  vacant_.store(false, std::memory_order_relaxed);
  errands_.swap(posted_);
  active_ = Clock::now();
  for (Entry& entry : arrived_) {
    Watched& lane = lanes_[entry.lane];
    if (lane.entries.empty()) lane.progressed = active_;
    lane.entries.push_back(std::move(entry));
  }
  watched_ += arrived_.size();
  arrived_.clear();
  signalled_.store(stopping_, std::memory_order_relaxed);
  return !stopping_ || watched_ != 0 || !errands_.empty();
}

// One entry of each lane at a time, so that a busy lane does not hold the others up.
bool Completions::Poll() {
  bool progressed = false;
  for (Watched& lane : lanes_) {
    if (lane.entries.empty()) continue;
    // Read first: a process that is paused between the two must not seem hung.
    const Clock::time_point now = Clock::now();
    if (!gpu_.Passed(lane.entries.front().marker)) {
      gpu_.CheckProgress(now - lane.progressed);
      continue;
    }
    Callback callback = std::move(lane.entries.front().callback);
    lane.entries.pop_front();
    --watched_;
    std::move(callback)();
    lane.progressed = active_ = Clock::now();
    progressed = true;
  }
  return progressed;
}

}  // namespace tensord::cuda
