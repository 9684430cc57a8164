#ifndef TENSORD_TESTS_CUDA_FAKE_STREAMS_H_
#define TENSORD_TESTS_CUDA_FAKE_STREAMS_H_

#include <deque>
#include <functional>
#include <map>
#include <random>
#include <thread>

#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "tests/cuda/hazards.h"

namespace tensord::testing {

// The queues of the fake runtime, and the thread that runs them. Callers hold `mutex`, except for
// the constructor and the destructor.
class FakeStreams {
 public:
  // Runs without the lock. An error ruins the stream's device.
  using Work = std::function<absl::Status()>;

  FakeStreams(absl::Mutex& mutex, uint64_t seed);
  ~FakeStreams();

  // Streams are numbered from 0.
  size_t Create(int device);
  int device(size_t stream) const { return streams_[stream].device; }
  // What the stream's next operation will come after.
  VectorClock& clock(size_t stream) { return streams_[stream].clock; }

  // Without `work`, an operation on an empty stream is done at once.
  void Enqueue(size_t stream, Work work, absl::Duration delay = absl::ZeroDuration());
  // Whether all that `clock` names is done. If not, lets a few more operations run.
  bool Reached(const VectorClock& clock);
  // The sticky error, if there is one.
  absl::Status health(int device) { return ruined_[device]; }
  void EndDelays();
  void set_paused(bool paused) { paused_ = paused; }

 private:
  struct Operation {
    VectorClock clock;
    Work work;
    absl::Time earliest;
  };
  struct Queue {
    int device;
    VectorClock clock;
    std::deque<Operation> operations;
  };

  void Run();
  bool Wanted() const { return stopping_ || (allowance_ > 0 && !paused_); }

  absl::Mutex& mutex_;
  std::mt19937_64 random_;
  std::deque<Queue> streams_;
  VectorClock done_;
  std::map<int, absl::Status> ruined_;
  uint64_t allowance_ = 0;
  bool paused_ = false;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace tensord::testing

#endif  // TENSORD_TESTS_CUDA_FAKE_STREAMS_H_
