// A GPU's own memory.
//
// One rule makes it safe across streams: whoever enqueues work on a buffer holds it until the host
// has seen the lane pass that work, and hands a buffer on only then. So a buffer in anybody's hands
// is complete, any number of lanes may read it, and when it is dropped no lane uses it.
#ifndef TENSORD_KERNELS_CUDA_GPU_MEMORY_H_
#define TENSORD_KERNELS_CUDA_GPU_MEMORY_H_

#include <atomic>
#include <memory>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "kernels/cuda/completions.h"
#include "kernels/cuda/gpu.h"
#include "kernels/tensor/buffer.h"

namespace tensord::cuda {

class GpuMemory;

class GpuBuffer final : public Buffer {
 public:
  // From the first Write until the upload lane has passed the last.
  struct Writing {
    size_t sent = 0;
    std::vector<std::byte> gathered;  // What comes after the bytes that were sent.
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
  // For the device's own few words: outside the limit, and kept until the end.
  absl::StatusOr<std::byte*> AllocateFixed(size_t bytes);

  // Whether allocating this much is likely to take milliseconds, as the pool gets more memory.
  bool WouldGrow(size_t bytes) const { return used() + bytes > peak_.load() + kLargestKept; }
  // Gives the driver what is not in use, if nothing was allocated for `idle_time`.
  void Trim(absl::Duration idle_time);

  size_t limit() const { return limit_; }
  size_t used() const { return used_.load(std::memory_order_relaxed); }

 private:
  friend GpuBuffer;

  static constexpr size_t kLargestKept = size_t{1} << 20;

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

  absl::Mutex mutex_;
  // Both are written under the mutex.
  std::atomic<size_t> used_ = 0;
  std::atomic<size_t> peak_ = 0;  // Since the pool was last trimmed.
  // By the bit width of their size, a power of two.
  std::array<std::vector<std::byte*>, 22> kept_ ABSL_GUARDED_BY(mutex_);
  size_t kept_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  bool allocated_since_trim_ ABSL_GUARDED_BY(mutex_) = false;
  Clock::time_point idle_since_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_GPU_MEMORY_H_
