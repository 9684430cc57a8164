#ifndef TENSORD_KERNELS_CUDA_COMPLETIONS_H_
#define TENSORD_KERNELS_CUDA_COMPLETIONS_H_

#include <atomic>
#include <deque>
#include <thread>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/synchronization/mutex.h"
#include "kernels/cuda/gpu.h"

namespace tensord::cuda {

// The thread that watches one GPU's lanes. It polls events, because a stream's host callbacks never
// fire after a sticky error and a blocking wait would not notice a hang. Thread-safe.
class Completions {
 public:
  using Callback = absl::AnyInvocable<void() &&>;

  // With nothing in flight, the thread stays up for `idle_spin` after any news.
  Completions(Gpu& gpu, absl::Duration idle_spin);
  // Runs the callbacks that are left.
  ~Completions();

  // Runs `callback` on the thread once the lane has passed `marker` or the GPU is lost, and after
  // the lane's earlier callbacks.
  void When(Lane lane, Marker marker, Callback callback);
  // The same, for all that is now in the lane.
  void Then(Lane lane, Callback callback) { When(lane, gpu_.Mark(lane), std::move(callback)); }
  // Polls on the caller's thread, and says whether the marker was passed by the deadline. The
  // completion thread, which has others to serve, does not wait.
  bool PassedBy(const Marker& marker, Clock::time_point deadline);

  // Runs `errand` on the thread, which it wakes if need be.
  void Post(Callback errand);
  // Whether the thread is up with nothing to do, and no other caller has just been told so.
  bool ClaimIfVacant() { return vacant_.exchange(false, std::memory_order_relaxed); }

 private:
  struct Entry {
    Lane lane;
    Marker marker;
    Callback callback;
  };
  struct Watched {
    std::deque<Entry> entries;
    Clock::time_point progressed;
  };

  void Run();
  // Moves new entries to their lanes, first waiting up to `patience` for one. False at the end.
  bool Collect(absl::Duration patience);
  // Whether any callback ran.
  bool Poll();
  bool Signalled() const { return signalled_.load(std::memory_order_relaxed); }

  Gpu& gpu_;
  const absl::Duration idle_spin_;
  absl::Mutex mutex_;
  std::vector<Entry> arrived_ ABSL_GUARDED_BY(mutex_);
  std::vector<Callback> posted_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::atomic<bool> signalled_ = false;  // Any has changed. Written under the mutex.
  std::atomic<bool> vacant_ = false;

  // The thread's own.
  std::array<Watched, kLanes> lanes_;
  std::vector<Callback> errands_;
  size_t watched_ = 0;
  Clock::time_point active_;

  std::thread thread_;
};

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_COMPLETIONS_H_
