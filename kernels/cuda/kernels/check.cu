#include "kernels/cuda/kernels/check.h"
#include "kernels/cuda/kernels/faults.cuh"

namespace tensord::cuda {
namespace {

__global__ void Check(const CheckParameters p) {
  if (Skipped(p.guard)) return;
  if (p.is_offsets) return CheckOffsets(p.x, p.total, p.exact_end, p.guard);
  for (int64_t i = ThreadInGrid(); i < p.x.count; i += ThreadsInGrid()) {
    if (!p.range.Allows(At(p.x, i))) return Raise(p.guard, true, i);
  }
}

}  // namespace

const void* CheckKernel() { return Entry<Check>(); }

}  // namespace tensord::cuda
