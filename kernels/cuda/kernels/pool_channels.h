// The parameters of the kernel for PoolChannels. Free of Abseil.
#ifndef TENSORD_KERNELS_CUDA_KERNELS_POOL_CHANNELS_H_
#define TENSORD_KERNELS_CUDA_KERNELS_POOL_CHANNELS_H_

#include "kernels/cuda/kernels/parameters.h"
#include "kernels/graph/primitives/channels_last.h"

namespace tensord::cuda {

// A thread takes a pack of neighbouring channels of one window.
struct PoolChannelsParameters {
  PoolWindows op;
  const std::byte* x;
  std::byte* out;
  int64_t count;  // Of packs in the output.
  Divisor packs;  // Of one pixel.
  Divisor columns;
  Divisor rows;
  Guard guard;
};
// `lanes` is 1 or 4.
const void* PoolChannelsKernel(int lanes);

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_KERNELS_POOL_CHANNELS_H_
