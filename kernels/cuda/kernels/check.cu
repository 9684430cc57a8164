#include "kernels/cuda/kernels/check.h"
#include "kernels/cuda/kernels/faults.cuh"

namespace tensord::cuda {
namespace {

__global__ void Check(const CheckParameters p) {
  if (Skipped(p.guard)) return;
  if (p.is_offsets) return CheckOffsets(p.x, p.total, p.exact_end, p.guard);
  constexpr int kInFlight = 4;
  constexpr int64_t kTile = kBlock * kInFlight;
  for (int64_t first = blockIdx.x * kTile + threadIdx.x; first < p.x.count;
       first += gridDim.x * kTile) {
    // Past the end, a thread loads its first value again.
    const auto ahead = [&](int n) { return first + n * kBlock < p.x.count ? n * kBlock : 0; };
    int64_t values[kInFlight];
    LoadIndices(p.x, first, ahead, values);
    int bad = -1;
    TENSORD_UNROLL
    for (int n = kInFlight - 1; n >= 0; --n) bad = p.range.Allows(values[n]) ? bad : n;
    if (bad >= 0) return Raise(p.guard, true, first + ahead(bad));
  }
}

}  // namespace

const void* CheckKernel() { return Entry<Check>(); }

}  // namespace tensord::cuda
