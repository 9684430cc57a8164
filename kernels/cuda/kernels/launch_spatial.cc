#include "kernels/cuda/kernels/kernel_set.h"
#include "kernels/cuda/kernels/spatial.h"

namespace tensord::cuda {
namespace {

itemwise::Operands OperandsOf(const StepContext& context) {
  itemwise::Operands at;
  std::ranges::copy(context.inputs, at.inputs);
  std::ranges::copy(context.outputs, at.outputs);
  return at;
}

template <typename P>
void LaunchItems(const P& op, const Launcher& launcher) {
  // The name is a literal, and so ends in a zero.
  const char* name = P::kName.data();  // NOLINT(bugprone-suspicious-stringview-data-usage)
  launcher.Launch(
      name, ItemKernel<P>(launcher.step.outputs[0].dtype), {CeilDiv(op.items(), kBlock)},
      ItemParameters<P>{op, OperandsOf(launcher.context), op.items(), launcher.guard()});
}

size_t SuppressionScratch(const SuppressBoxes& /*op*/, const Step& step) {
  return step.inputs[1].size() * sizeof(uint64_t);
}

void LaunchSuppression(const SuppressBoxes& op, const Launcher& launcher) {
  constexpr int64_t kWarpLanes = 32;
  const itemwise::Operands at = OperandsOf(launcher.context);
  const Shape& scores = launcher.step.inputs[1].shape;
  const int64_t lists = scores[0] * scores[1];
  const int64_t block = std::min<int64_t>(kBlock, CeilDiv(scores[2], kWarpLanes) * kWarpLanes);
  launcher.Launch("suppress_boxes", SuppressKernel(),
                  {.x = lists, .block = static_cast<int>(block)},
                  SuppressParameters{.op = op,
                                     .boxes = at.In<float>(0),
                                     .scores = at.In<float>(1),
                                     .picks = at.Out<int64_t>(0),
                                     .ranks = reinterpret_cast<uint64_t*>(launcher.context.scratch),
                                     .lists = lists,
                                     .classes = scores[1],
                                     .count = scores[2],
                                     .limit = launcher.step.outputs[0].shape[2],
                                     .guard = launcher.guard()});
}

template <typename... P>
void AddItemwise(KernelSet& kernels) {
  (kernels.Add<P, LaunchItems<P>>(P::kTypes), ...);
}

}  // namespace

void AddSpatialKernels(KernelSet& kernels) {
  kernels.Add<SuppressBoxes, LaunchSuppression, SuppressionScratch>({DType::kFloat32});
  AddItemwise<PoolWindows, AddOverlaps, ResizeTaps, Resample, SamplePoints, AlignRegions,
              PoolRegions, UnitRoots, FourierPass>(kernels);
}

}  // namespace tensord::cuda
