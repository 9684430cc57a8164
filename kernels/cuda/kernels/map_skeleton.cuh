// All of a generated Map kernel but its program, which codegen/map_source.h writes. NVRTC reads
// this file, so it includes next to nothing.
#ifndef TENSORD_KERNELS_CUDA_KERNELS_MAP_SKELETON_H_
#define TENSORD_KERNELS_CUDA_KERNELS_MAP_SKELETON_H_

#include "kernels/cuda/kernels/dialect.cuh"
#include "kernels/cuda/kernels/map_operands.h"
#include "kernels/graph/primitives/map_math.h"

namespace tensord::cuda {

template <int kRank>
TENSORD_DEVICE bool MapSkipped(const MapOperands<kRank>& p) {
  AwaitEarlierKernels();
  return p.fault_key != nullptr && Load(p.fault_key) < p.own_key;
}

// Takes the position along `axis` off `rest`, and returns it.
TENSORD_DEVICE int64_t TakePosition(int64_t& rest, const MapAxis& axis) {
  const auto outer =
      static_cast<int64_t>(__umul64hi(static_cast<uint64_t>(rest) << 1, axis.magic) >> axis.shift);
  const int64_t position = rest - outer * axis.size;
  rest = outer;
  return position;
}

template <typename T>
TENSORD_DEVICE T FromLowBytes(uint64_t bits) {
  T value;
  memcpy(&value, &bits, sizeof(T));
  return value;
}

// Neighbours along the innermost axis.
template <typename T, int kCount>
struct MapPack {
  T lanes[kCount];
};

// Reads the inputs of the kCount output elements from `first` on, which lie in one row.
template <int kRank, int kCount>
class MapReader {
 public:
  TENSORD_DEVICE MapReader(const MapOperands<kRank>& p, int64_t first) : p_(p) {
    TENSORD_UNROLL
    for (int axis = 0; axis + 1 < kRank; ++axis) at_[axis] = TakePosition(first, p.axes[axis]);
    at_[kRank - 1] = first;
  }

  template <typename T>
  TENSORD_DEVICE MapPack<T, kCount> Packed(int input) const {
    return Load(reinterpret_cast<const MapPack<T, kCount>*>(First<T>(input)));
  }

  template <typename T>
  TENSORD_DEVICE MapPack<T, kCount> Repeated(int input) const {
    const T value = Load(First<T>(input));
    MapPack<T, kCount> pack;
    TENSORD_UNROLL
    for (int i = 0; i < kCount; ++i) pack.lanes[i] = value;
    return pack;
  }

  template <typename T>
  TENSORD_DEVICE MapPack<T, kCount> Strided(int input) const {
    const T* first = First<T>(input);
    MapPack<T, kCount> pack;
    TENSORD_UNROLL
    for (int i = 0; i < kCount; ++i) pack.lanes[i] = Load(first + i * p_.axes[0].strides[input]);
    return pack;
  }

 private:
  template <typename T>
  TENSORD_DEVICE const T* First(int input) const {
    int64_t offset = 0;
    TENSORD_UNROLL
    for (int axis = 0; axis < kRank; ++axis) offset += at_[axis] * p_.axes[axis].strides[input];
    return static_cast<const T*>(p_.inputs[input]) + offset;
  }

  const MapOperands<kRank>& p_;
  int64_t at_[kRank];
};

template <typename Program, int kCount, int kRank>
TENSORD_DEVICE void FinishPack(const MapOperands<kRank>& p, int64_t first,
                               const typename Program::template Inputs<kCount>& x) {
  using Out = typename Program::Out;
  MapPack<Out, kCount> y;
  TENSORD_UNROLL
  for (int i = 0; i < kCount; ++i) y.lanes[i] = Program::Compute(x, i, p.immediates, first + i);
  Store(reinterpret_cast<MapPack<Out, kCount>*>(static_cast<Out*>(p.out) + first), y);
}

// The output is aligned for a pack of kLanes. Above rank 1, a row is a whole number of packs.
template <typename Program, int kLanes, int kRank>
TENSORD_DEVICE void RunMapProgram(const MapOperands<kRank>& p) {
  constexpr int kInFlight = MapPacksInFlight(kLanes);
  constexpr int64_t kTile = kMapBlock * kInFlight;
  if (MapSkipped(p)) return;

  const auto packs = static_cast<int64_t>(static_cast<uint64_t>(p.count) / kLanes);
  TENSORD_NO_UNROLL
  for (int64_t first = blockIdx.x * kTile + threadIdx.x; first < packs;
       first += gridDim.x * kTile) {
    // Past the end, a thread loads its first pack again, so that no load waits behind a branch.
    typename Program::template Inputs<kLanes> x[kInFlight];
    TENSORD_UNROLL
    for (int n = 0; n < kInFlight; ++n) {
      const int64_t pack = first + n * kMapBlock < packs ? first + n * kMapBlock : first;
      x[n] = Program::Read(MapReader<kRank, kLanes>(p, pack * kLanes));
    }
    TENSORD_UNROLL
    for (int n = 0; n < kInFlight; ++n) {
      const int64_t pack = first + n * kMapBlock;
      if (pack < packs) FinishPack<Program, kLanes>(p, pack * kLanes, x[n]);
    }
  }

  if constexpr (kRank == 1 && kLanes > 1) {
    const int64_t left_over = packs * kLanes + threadIdx.x;
    if (blockIdx.x == 0 && left_over < p.count) {
      FinishPack<Program, 1>(p, left_over, Program::Read(MapReader<1, 1>(p, left_over)));
    }
  }
}

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_KERNELS_MAP_SKELETON_H_
