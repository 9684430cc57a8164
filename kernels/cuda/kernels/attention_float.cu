#include "kernels/cuda/kernels/attention_float.cuh"

namespace tensord::cuda {
namespace {

template <int kWidth>
__global__ void __launch_bounds__(kTiledAttentionBlock, kWidth > 64 ? 2 : 3)
    AttendInFloats(const __grid_constant__ AttentionParameters p) {
  if (!Skipped(p.guard)) FloatAttention<kWidth>::Run(p);
}

}  // namespace

const void* FloatAttentionKernel(int64_t width) {
  if (width <= 32) return Entry<AttendInFloats<32>>();
  return width <= 64 ? Entry<AttendInFloats<64>>() : Entry<AttendInFloats<kAttentionWidth>>();
}

}  // namespace tensord::cuda
