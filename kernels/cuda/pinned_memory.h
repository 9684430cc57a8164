// Page-locked host memory, which a GPU copies to and from at the full speed of the bus.
#ifndef TENSORD_KERNELS_CUDA_PINNED_MEMORY_H_
#define TENSORD_KERNELS_CUDA_PINNED_MEMORY_H_

#include <memory>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "kernels/cuda/gpu.h"
#include "kernels/tensor/buffer.h"

namespace tensord::cuda {

// Whether any GPU can copy straight from this host buffer.
bool IsPinned(const Buffer& buffer);

// Pinning costs several times as much as the copy that it serves, so blocks are kept for reuse, up
// to a bound. Thread-safe. Its buffers may outlive it; their memory then stays with the process.
class PinnedMemory {
 public:
  // Smaller buffers would waste most of a block.
  static constexpr size_t kSmallest = size_t{16} << 10;

  PinnedMemory(Gpu& gpu, size_t max_bytes);
  ~PinnedMemory();

  // A buffer in a kept block, or null. Never calls the driver.
  BufferPtr Reuse(size_t bytes);
  // The same, or in a new block, which is slow. Null if the bound or the system does not allow it.
  BufferPtr Allocate(size_t bytes);
  // For the device's own use: outside the bound, and kept until the end.
  absl::StatusOr<std::byte*> AllocateFixed(size_t bytes);

  // Frees the blocks that were not used for `idle_time`. May wait for all the GPU's work.
  void Trim(absl::Duration idle_time);

  struct Shelf;

 private:
  Gpu& gpu_;
  const size_t max_bytes_;
  const std::shared_ptr<Shelf> shelf_;
  std::vector<std::byte*> fixed_;
};

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_PINNED_MEMORY_H_
