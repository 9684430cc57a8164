// One GPU's streams and events, and whether it still works.
#ifndef TENSORD_KERNELS_CUDA_GPU_H_
#define TENSORD_KERNELS_CUDA_GPU_H_

#include <array>
#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "kernels/cuda/runtime.h"

namespace tensord::cuda {

// Steady, since setting the wall clock must not look like a hang.
using Clock = std::chrono::steady_clock;

// The streams. There are no more than the 8 hardware queues that the driver opens by default, since
// streams that share a queue wait for each other.
using Lane = int;
inline constexpr Lane kMemoryLane = 0;  // Only allocations and frees.
inline constexpr Lane kUploadLane = 1;
inline constexpr Lane kDownloadLane = 2;
inline constexpr Lane kQuickLane = 3;
inline constexpr Lane kFirstBulkLane = 4;
inline constexpr int kLanes = 8;

class Gpu;

struct EventRecycler {
  void operator()(Event event) const;
  Gpu* gpu = nullptr;
};

// A point in a lane. May be dropped before the lane has reached it.
using Marker = std::unique_ptr<OpaqueEvent, EventRecycler>;

// Thread-safe. Methods that can find the GPU lost call on_fatal, so callers hold no lock.
// A lost GPU is never called again, not even to free something, since that could block for ever.
class Gpu {
 public:
  Gpu(Runtime& runtime, int ordinal, absl::Duration hang_timeout);
  ~Gpu();

  absl::Status Open();
  // Call before sharing the GPU with other threads.
  void set_on_fatal(std::function<void(const absl::Status&)> on_fatal) {
    on_fatal_ = std::move(on_fatal);
  }

  int ordinal() const { return ordinal_; }
  const std::string& name() const { return name_; }
  const GpuInfo& info() const { return info_; }
  Stream stream(Lane lane) const { return streams_[lane]; }

  void MakeCurrent() const { runtime_.SetDevice(ordinal_); }
  // The runtime, with this GPU current on the calling thread. Not to be kept.
  Runtime& runtime() const {
    MakeCurrent();
    return runtime_;
  }

  bool lost() const { return lost_.load(std::memory_order_acquire); }
  // OK, or INTERNAL with the cause of the loss.
  absl::Status health() const { return lost() ? loss_ : absl::OkStatus(); }
  // Turns the runtime's error into INTERNAL for a client. A sticky one loses the GPU.
  absl::Status Check(const absl::Status& status);
  // Loses the GPU if work that has made no progress for `waited` counts as hung.
  void CheckProgress(Clock::duration waited);

  // Follows every change in which kernels would run a step, and so outdates all recordings.
  void NoteNewKernels() { ++kernel_changes_; }
  uint64_t kernel_changes() const { return kernel_changes_.load(); }

  absl::Status Copy(Lane lane, std::byte* to, const std::byte* from, size_t bytes);

  // Without its markers nothing says when a lane's memory is free, so a failure here loses the GPU.
  Marker Mark(Lane lane);
  // True also once the GPU is lost; ask health() before trusting the work.
  bool Passed(const Marker& marker);
  // Blocks until Passed, and returns health().
  absl::Status Await(const Marker& marker);
  // Holds the later work of `lane` back until all that is now in `earlier` is done.
  void Order(Lane earlier, Lane lane);

 private:
  friend EventRecycler;

  void Lose(std::string_view cause);

  Runtime& runtime_;
  const int ordinal_;
  const std::string name_;
  const absl::Duration hang_timeout_;
  GpuInfo info_;
  std::array<Stream, kLanes> streams_{};
  std::function<void(const absl::Status&)> on_fatal_;

  std::atomic<uint64_t> kernel_changes_ = 0;
  std::atomic<bool> lost_ = false;
  absl::Status loss_;  // Written once, before `lost_`.
  absl::Mutex mutex_;
  std::vector<Event> spare_events_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_GPU_H_
