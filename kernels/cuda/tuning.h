#ifndef TENSORD_KERNELS_CUDA_TUNING_H_
#define TENSORD_KERNELS_CUDA_TUNING_H_

#include <cstddef>

#include "absl/time/time.h"

namespace tensord::cuda {

// Sizes that trade speed against memory, for each GPU. Tests shrink them to reach every path with
// little data, and tensord-gpu-device-check varies them.
struct Tuning {
  // Pinned memory that pageable data passes through.
  size_t staging_chunk_bytes = size_t{2} << 20;
  int staging_chunks = 32;
  // Smaller pieces of a Write gather in one chunk; a copy up to this size is not worth handing to
  // another thread.
  size_t gather_bytes = size_t{256} << 10;
  // Pinned memory that downloads land in, in use or kept for reuse.
  size_t pinned_bytes = size_t{1} << 30;
  // How long kept memory must lie idle before Trim gives it back.
  absl::Duration idle_time = absl::Seconds(5);

  // A quick job is one whose cost is latency. Its host operands fit its seat's mailbox.
  int quick_seats = 24;
  size_t quick_mailbox_bytes = size_t{64} << 10;
  size_t quick_work_bytes = size_t{512} << 10;
  // Kernels of a quick job read host inputs up to this size across the bus, with no copy, unless
  // they would fetch more than twice this much of one in all.
  size_t mapped_input_bytes = size_t{16} << 10;
  // How long a caller polls for work that has the GPU to itself and should be over in half this
  // time, since waking the completion thread can take as long.
  absl::Duration caller_spin = absl::Microseconds(250);
  // Where cores are to spare, the completion thread stays up between jobs that come this close
  // together, and starts them: the driver's calls take several times as long on a core that slept.
  absl::Duration warm_spin = absl::Milliseconds(2);
  // A job with this many launches or more replays as a graph. Two are quicker launched singly.
  size_t graph_launches = 4;

  size_t bulk_mailbox_bytes = size_t{768} << 10;
  // How many launches all the recordings of bulk jobs may hold; with 0, none is made.
  size_t recorded_launches = size_t{1} << 15;

  // How many kernels that NVRTC has built stay loaded; with 0, every Map is interpreted.
  size_t generated_kernels = 1024;
  // For checks: a Map waits for its kernel rather than be interpreted.
  bool await_generated_kernels = false;
  // A product or a convolution with this much work or more goes to cuBLASLt or cuDNN.
  size_t library_work_bytes = size_t{512} << 10;
};

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_TUNING_H_
