#include "kernels/cuda/launch.h"

#include "kernels/cuda/kernels/kernel_set.h"

namespace tensord::cuda {
namespace {

void LaunchMap(const char* name, const void* kernel, const Affine& affine,
               const Launcher& launcher) {
  const int64_t count = launcher.step.outputs[0].size();
  if (count == 0) return;
  const size_t in_bytes = SizeOf(launcher.step.inputs[0].dtype);
  const size_t out_bytes = SizeOf(launcher.step.outputs[0].dtype);
  const int lanes = MapLanes(in_bytes, out_bytes);
  const std::byte* in = launcher.context.inputs[0];
  std::byte* out = launcher.context.outputs[0];
  const auto past_pack = static_cast<int64_t>(Address(out) / out_bytes % lanes);
  const auto head = static_cast<int>(std::min((lanes - past_pack) % lanes, count));
  launcher.Launch(name, kernel, {CeilDiv(count, int64_t{lanes} * kBlock * kMapPacksInFlight)},
                  MapParameters{.in = in,
                                .out = out,
                                .count = count,
                                .head = head,
                                .in_aligned = (Address(in) / in_bytes + head) % lanes == 0,
                                .affine = affine,
                                .guard = launcher.guard()});
}

void LaunchAffine(const Affine& op, const Launcher& launcher) {
  LaunchMap("affine", AffineKernel(launcher.step.inputs[0].dtype, op), op, launcher);
}

void LaunchConvert(const Convert& /*op*/, const Launcher& launcher) {
  const Step& step = launcher.step;
  LaunchMap("convert", ConvertKernel(step.inputs[0].dtype, step.outputs[0].dtype), {}, launcher);
}

const KernelSet& AllKernels() {
  static const KernelSet* const kKernels = [] {
    auto* kernels = new KernelSet;
    kernels->Add<Convert, LaunchConvert>(kAnyType);
    kernels->Add<Affine, LaunchAffine>(kNumericTypes);
    for (const auto add :
         {AddMapKernels, AddRowKernels, AddCheckKernels, AddReductionKernels, AddContractionKernels,
          AddMovementKernels, AddSpatialKernels, AddRandomKernels}) {
      add(*kernels);
    }
    return kernels;
  }();
  return *kKernels;
}

}  // namespace

const KernelTable& CudaKernelTable() { return AllKernels(); }

size_t ScratchBytes(const Step& step) { return AllKernels().ScratchBytes(step); }

void ForEachLaunch(const Step& step, const StepContext& context,
                   absl::FunctionRef<void(const KernelLaunch&)> launch) {
  AllKernels().Launch({step, context, launch});
}

}  // namespace tensord::cuda
