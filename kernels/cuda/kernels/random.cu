#include "kernels/cuda/kernels/faults.cuh"
#include "kernels/cuda/kernels/random_parameters.h"

namespace tensord::cuda {
namespace {

template <typename T>
__global__ void __launch_bounds__(kBlock) FillRandom(const __grid_constant__ RandomParameters p) {
  constexpr int kEach = kPerRandomBlock<T>;
  if (Skipped(p.guard)) return;
  for (int64_t block = ThreadInGrid(); block * kEach < p.count; block += ThreadsInGrid()) {
    Pack<T, kEach> values;
    p.op.Block(block, values.lanes);
    const int64_t left = p.count - block * kEach;
    if (p.aligned && left >= kEach) {
      Store(As<Pack<T, kEach>>(p.out) + block, values);
      continue;
    }
    TENSORD_UNROLL
    for (int i = 0; i < kEach; ++i) {
      if (i < left) Store(As<T>(p.out) + block * kEach + i, values.lanes[i]);
    }
  }
}

__global__ void __launch_bounds__(kBlock)
    DrawEach(const __grid_constant__ DrawClassesParameters p) {
  if (Skipped(p.guard)) return;
  for (int64_t i = ThreadInGrid(); i < p.count; i += ThreadsInGrid()) {
    Store(p.out + i, p.op.Draw(i, p.totals + Divide(i, p.samples) * p.classes, p.classes));
  }
}

}  // namespace

const void* RandomKernel(DType dtype) {
  return dtype == DType::kFloat32 ? Entry<FillRandom<float>>() : Entry<FillRandom<double>>();
}

const void* DrawClassesKernel() { return Entry<DrawEach>(); }

}  // namespace tensord::cuda
