#include "kernels/cuda/launch.h"

#include <variant>

#include "kernels/cuda/kernels/launcher.h"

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

void Launch(const Affine& op, const Launcher& launcher) {
  LaunchMap("affine", AffineKernel(launcher.step.inputs[0].dtype, op), op, launcher);
}

void Launch(const Convert& /*op*/, const Launcher& launcher) {
  const Step& step = launcher.step;
  LaunchMap("convert", ConvertKernel(step.inputs[0].dtype, step.outputs[0].dtype), {}, launcher);
}

}  // namespace

const KernelTable& CudaKernelTable() {
  static const KernelTable kTable = KernelTable("cuda")
                                        .Add<StridedCopy>(kAnyType)
                                        .Add<Convert>(kAnyType)
                                        .Add<Affine>(kNumericTypes)
                                        .Add<GatherRows>(kAnyType)
                                        .Add<GatherReduce>(kNumericTypes)
                                        .Add<PadSegments>(kAnyType);
  return kTable;
}

size_t ScratchBytes(const Step& step) {
  const auto* op = std::get_if<GatherReduce>(&step.primitive);
  return op == nullptr ? 0 : GatherReduceScratchBytes(*op, step);
}

void ForEachLaunch(const Step& step, const StepContext& context,
                   absl::FunctionRef<void(const KernelLaunch&)> launch) {
  const Launcher launcher = {step, context, launch};
  std::visit([&](const auto& op) { Launch(op, launcher); }, step.primitive);
}

}  // namespace tensord::cuda
