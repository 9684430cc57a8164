// Host buffers. Large ones sit on huge pages and are kept for reuse, since faulting fresh pages in
// costs more than most kernels do. All functions are thread-safe.
#ifndef TENSORD_KERNELS_TENSOR_HOST_MEMORY_H_
#define TENSORD_KERNELS_TENSOR_HOST_MEMORY_H_

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "kernels/tensor/buffer.h"

namespace tensord {

// Uninitialised. Aligned to 64 bytes, or to 16 if it is no larger than that.
absl::StatusOr<BufferPtr> AllocateHost(size_t bytes);

// Returns to the system what has been kept unused for `age` or longer.
void TrimHostMemory(absl::Duration age);

// The bytes that are kept for reuse.
size_t CachedHostMemory();

}  // namespace tensord

#endif  // TENSORD_KERNELS_TENSOR_HOST_MEMORY_H_
