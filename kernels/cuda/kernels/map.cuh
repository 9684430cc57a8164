// The element-wise kernel.
#ifndef TENSORD_KERNELS_CUDA_KERNELS_MAP_H_
#define TENSORD_KERNELS_CUDA_KERNELS_MAP_H_

#include "kernels/cuda/kernels/faults.cuh"

namespace tensord::cuda {

// out[i] = Op::Apply(p, in[i]), from Op::In to Op::Out. `out` may be `in`.
// With a kMinBlocks of 0 the compiler aims at more blocks, and may spill to get them; 1 forbids
// that.
template <typename Op>
__global__ void __launch_bounds__(kBlock, Op::kMinBlocks)
    Map(const __grid_constant__ MapParameters p) {
  using In = typename Op::In;
  using Out = typename Op::Out;
  constexpr int kLanes = MapLanes(sizeof(In), sizeof(Out));
  constexpr int64_t kTile = kBlock * kMapPacksInFlight;
  if (Skipped(p.guard)) return;

  using InWord = Word<kLanes * sizeof(In)>;
  const auto* in = As<InWord>(p.in + p.head * sizeof(In));
  auto* out = As<Pack<Out, kLanes>>(p.out + p.head * sizeof(Out));
  const auto packs = static_cast<int64_t>(static_cast<uint64_t>(p.count - p.head) / kLanes);
  TENSORD_NO_UNROLL
  for (int64_t first = blockIdx.x * kTile + threadIdx.x; first < packs;
       first += gridDim.x * kTile) {
    // Past the end, a thread loads its first pack again, so that no load waits behind a branch.
    const InWord* from[kMapPacksInFlight];
    TENSORD_UNROLL
    for (int n = 0; n < kMapPacksInFlight; ++n) {
      from[n] = in + first + (first + n * kBlock < packs ? n * kBlock : 0);
    }
    InWord words[kMapPacksInFlight];
    if (p.in_aligned) {
      TENSORD_UNROLL
      for (int n = 0; n < kMapPacksInFlight; ++n) words[n] = Load(from[n]);
    } else {
      TENSORD_UNROLL
      for (int n = 0; n < kMapPacksInFlight; ++n) {
        Pack<In, kLanes> x;
        TENSORD_UNROLL
        for (int i = 0; i < kLanes; ++i)
          x.lanes[i] = Load(reinterpret_cast<const In*>(from[n]) + i);
        words[n] = BitCast<InWord>(x);
      }
    }
    TENSORD_UNROLL
    for (int n = 0; n < kMapPacksInFlight; ++n) {
      const auto x = BitCast<Pack<In, kLanes>>(words[n]);
      Pack<Out, kLanes> y;
      TENSORD_UNROLL
      for (int i = 0; i < kLanes; ++i) y.lanes[i] = Op::Apply(p, x.lanes[i]);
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

#endif  // TENSORD_KERNELS_CUDA_KERNELS_MAP_H_
