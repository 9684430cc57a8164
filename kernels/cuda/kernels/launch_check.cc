#include "kernels/cuda/kernels/check.h"
#include "kernels/cuda/kernels/kernel_set.h"

namespace tensord::cuda {
namespace {

void LaunchCheck(CheckParameters p, const Launcher& launcher) {
  const View& x = launcher.step.inputs[0];
  if (x.size() == 0) return;
  p.x = {.data = launcher.context.inputs[0], .count = x.size(), .wide = x.dtype == DType::kInt64};
  p.guard = launcher.guard();
  launcher.Launch("check", CheckKernel(), {CeilDiv(x.size(), 4 * kBlock)}, p);
}

void LaunchRange(const CheckRange& op, const Launcher& launcher) {
  LaunchCheck({.range = op}, launcher);
}

void LaunchOffsets(const tensord::CheckOffsets& op, const Launcher& launcher) {
  LaunchCheck({.is_offsets = true, .total = op.total, .exact_end = op.exact_end}, launcher);
}

}  // namespace

void AddCheckKernels(KernelSet& kernels) {
  kernels.Add<CheckRange, LaunchRange>({DType::kInt32, DType::kInt64});
  kernels.Add<tensord::CheckOffsets, LaunchOffsets>({DType::kInt32, DType::kInt64});
}

}  // namespace tensord::cuda
