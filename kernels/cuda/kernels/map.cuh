// The element-wise kernel.
#ifndef TENSORD_KERNELS_CUDA_KERNELS_MAP_CUH_
#define TENSORD_KERNELS_CUDA_KERNELS_MAP_CUH_

#include "kernels/cuda/kernels/faults.cuh"

namespace tensord::cuda {

// out[i] = Op::Apply(p, in[i]), from Op::In to Op::Out. `out` may be `in`.
template <typename Op>
__global__ void __launch_bounds__(kBlock) Map(const __grid_constant__ MapParameters p) {
  using In = typename Op::In;
  using Out = typename Op::Out;
  constexpr int kLanes = MapLanes(sizeof(In), sizeof(Out));
  constexpr int64_t kTile = kBlock * kMapPacksInFlight;
  if (Skipped(p.guard)) return;

  const auto* in = reinterpret_cast<const Pack<In, kLanes>*>(As<In>(p.in) + p.head);
  auto* out = reinterpret_cast<Pack<Out, kLanes>*>(As<Out>(p.out) + p.head);
  const auto packs = static_cast<int64_t>(static_cast<uint64_t>(p.count - p.head) / kLanes);
  TENSORD_NO_UNROLL
  for (int64_t first = blockIdx.x * kTile + threadIdx.x; first < packs;
       first += gridDim.x * kTile) {
    Pack<In, kLanes> x[kMapPacksInFlight] = {};
    if (p.in_aligned) {
      TENSORD_UNROLL
      for (int n = 0; n < kMapPacksInFlight; ++n) {
        if (first + n * kBlock < packs) x[n] = Load(in + first + n * kBlock);
      }
    } else {
      TENSORD_UNROLL
      for (int n = 0; n < kMapPacksInFlight; ++n) {
        if (first + n * kBlock >= packs) continue;
        TENSORD_UNROLL
        for (int i = 0; i < kLanes; ++i) x[n].lanes[i] = Load(in[first + n * kBlock].lanes + i);
      }
    }
    TENSORD_UNROLL
    for (int n = 0; n < kMapPacksInFlight; ++n) {
      Pack<Out, kLanes> y;
      TENSORD_UNROLL
      for (int i = 0; i < kLanes; ++i) y.lanes[i] = Op::Apply(p, x[n].lanes[i]);
      if (first + n * kBlock < packs) Store(out + first + n * kBlock, y);
    }
  }

  // The few elements before the first pack and after the last.
  if (blockIdx.x != 0) return;
  const int64_t thread = threadIdx.x;
  const int64_t i = thread < p.head ? thread : thread + packs * kLanes;
  if (i < p.count) Store(As<Out>(p.out) + i, Op::Apply(p, Load(As<In>(p.in) + i)));
}

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_KERNELS_MAP_CUH_
