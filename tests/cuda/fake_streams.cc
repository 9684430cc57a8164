#include "tests/cuda/fake_streams.h"

#include "absl/time/clock.h"

namespace tensord::testing {

FakeStreams::FakeStreams(absl::Mutex& mutex, uint64_t seed)
    : mutex_(mutex), random_(seed), thread_([this] { Run(); }) {}

FakeStreams::~FakeStreams() {
  {
    const absl::MutexLock lock(mutex_);
    stopping_ = true;
  }
  thread_.join();
}

size_t FakeStreams::Create(int device) {
  streams_.push_back({device});
  return streams_.size() - 1;
}

void FakeStreams::Enqueue(size_t stream, Work work, absl::Duration delay) {
  Queue& queue = streams_[stream];
  queue.clock.Tick(stream);
  if (!work && queue.operations.empty() && done_.Covers(queue.clock, stream)) {
    done_.Tick(stream);
    return;
  }
  queue.operations.push_back({queue.clock, std::move(work), absl::Now() + delay});
  if (random_() % 4 == 0) ++allowance_;  // Some work is early, too.
}

bool FakeStreams::Reached(const VectorClock& clock) {
  if (done_.Covers(clock)) return true;
  if (allowance_ == 0) allowance_ = 1 + random_() % 8;
  return false;
}

void FakeStreams::EndDelays() {
  for (Queue& queue : streams_) {
    for (Operation& operation : queue.operations) operation.earliest = absl::InfinitePast();
  }
}

void FakeStreams::Run() {
  const absl::MutexLock lock(mutex_);
  for (;;) {
    mutex_.Await(absl::Condition(this, &FakeStreams::Wanted));
    if (stopping_) return;
    std::vector<size_t> ready;
    for (size_t i = 0; i < streams_.size(); ++i) {
      if (streams_[i].operations.empty() || !health(streams_[i].device).ok()) continue;
      const Operation& next = streams_[i].operations.front();
      if (done_.Covers(next.clock, i) && next.earliest <= absl::Now()) ready.push_back(i);
    }
    if (ready.empty()) {
      allowance_ = 0;
      continue;
    }
    --allowance_;
    const size_t stream = ready[random_() % ready.size()];
    const Work work = std::move(streams_[stream].operations.front().work);
    mutex_.unlock();
    const absl::Status status = work ? work() : absl::OkStatus();
    mutex_.lock();
    streams_[stream].operations.pop_front();
    done_.Tick(stream);
    ruined_[streams_[stream].device].Update(status);
  }
}

}  // namespace tensord::testing
