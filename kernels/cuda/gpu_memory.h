// A GPU's own memory.
//
// One rule makes it safe across streams: whoever enqueues work on a buffer holds it until the host
// has seen the lane pass that work, and hands a buffer on only then. So a buffer in anybody's hands
// is complete, any number of lanes may read it, and when it is dropped no lane uses it.
#ifndef TENSORD_KERNELS_CUDA_GPU_MEMORY_H_
#define TENSORD_KERNELS_CUDA_GPU_MEMORY_H_

#include <atomic>
#include <functional>
#include <memory>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "kernels/cuda/completions.h"
#include "kernels/cuda/gpu.h"
#include "kernels/cuda/staging.h"
#include "kernels/tensor/buffer.h"

namespace tensord::cuda {

class GpuMemory;

class GpuBuffer final : public Buffer {
 public:
  // From the first Write until the upload lane has passed the last.
  struct Writing {
    size_t sent = 0;
    Staging::Loan gathered;  // What comes after the bytes that were sent.
    absl::Status status;
  };

  GpuBuffer(GpuMemory& memory, std::byte* data, size_t size, Accelerator* device)
      : Buffer(data, size, device), memory_(memory) {}
  ~GpuBuffer() override;

  std::unique_ptr<Writing>& writing() { return writing_; }

 private:
  GpuMemory& memory_;
  std::unique_ptr<Writing> writing_;
};

// A private stream-ordered pool under a limit, behind lists of small free blocks that spare a quick
// job every call to the driver. Thread-safe.
class GpuMemory {
 public:
  GpuMemory(Gpu& gpu, Completions& completions, Accelerator* device)
      : gpu_(gpu), completions_(completions), device_(device) {}
  ~GpuMemory();

  // `max_bytes` is 0 for nearly all that is free.
  absl::Status Open(size_t max_bytes);
  bool ShareWith(int peer) { return gpu_.runtime().SharePool(pool_, peer); }

  // A GpuBuffer that any lane may use at once.
  absl::StatusOr<BufferPtr> Allocate(size_t bytes);
  // A block of at least `bytes` for the temporaries of the job in a bulk lane. Once dropped it is
  // kept for that lane's next job, whose addresses therefore repeat. Null if it would be too large
  // a share of the limit, or there is no room.
  BufferPtr AllocateWorkspace(Lane lane, size_t bytes);
  // The same, or null unless the kept block will do. Never calls the driver.
  BufferPtr ReuseWorkspace(Lane lane, size_t bytes);
  // Makes the lane's next workspace this large, if it can be.
  void WantWorkspace(Lane lane, size_t bytes);
  // For the device's own few words: outside the limit, and kept until the end.
  absl::StatusOr<std::byte*> AllocateFixed(size_t bytes);

  // Whether allocating this much is likely to take milliseconds, as the pool gets more memory.
  bool WouldGrow(size_t bytes) const { return used() + bytes > peak_.load() + kLargestKept; }
  // Gives the driver what is not in use, if nothing was allocated for `idle_time`.
  void Trim(absl::Duration idle_time);

  // Kept blocks and graphs are not in use, but they fit beside what is, under the limit: when they
  // do not, blocks are freed and `on_crowded` drops the graphs. It is set before any other call.
  void set_on_crowded(std::function<void()> on_crowded) { on_crowded_ = std::move(on_crowded); }
  void set_graph_bytes(size_t bytes) { graph_bytes_.store(bytes, std::memory_order_relaxed); }
  bool CanSpare(size_t bytes);

  size_t limit() const { return limit_; }
  size_t used() const { return used_.load(std::memory_order_relaxed); }

 private:
  friend GpuBuffer;

  static constexpr size_t kLargestKept = size_t{1} << 20;

  class Workspace;
  struct Parked {
    std::byte* data = nullptr;  // Null while a job has it.
    size_t bytes = 0;
    size_t wanted_bytes = 0;
  };

  // Counts as used, until Release.
  absl::StatusOr<std::byte*> Take(size_t bytes);
  size_t LargestWorkspace() const;
  size_t SpareBytes() const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<std::byte*> FromPool(size_t bytes);
  void ToPool(std::byte* data);
  void Release(std::byte* data, size_t bytes);
  void FreeKept();
  absl::Status Full(size_t bytes, std::string_view why) const;

  Gpu& gpu_;
  Completions& completions_;
  Accelerator* const device_;
  Pool pool_ = nullptr;
  size_t limit_ = 0;
  std::vector<std::byte*> fixed_;
  std::function<void()> on_crowded_ = [] {};
  std::atomic<size_t> graph_bytes_ = 0;

  absl::Mutex mutex_;
  // Both are written under the mutex.
  std::atomic<size_t> used_ = 0;
  std::atomic<size_t> peak_ = 0;  // Since the pool was last trimmed.
  // By the bit width of their size, a power of two.
  std::array<std::vector<std::byte*>, 22> kept_ ABSL_GUARDED_BY(mutex_);
  size_t kept_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  std::array<Parked, kLanes> parked_ ABSL_GUARDED_BY(mutex_);
  bool allocated_since_trim_ ABSL_GUARDED_BY(mutex_) = false;
  Clock::time_point idle_since_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_GPU_MEMORY_H_
