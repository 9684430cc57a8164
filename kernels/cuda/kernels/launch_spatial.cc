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

// Planes of a few rows would leave most of a strip idle.
template <typename P>
bool SuitsStrips(const P& op, const Step& step) {
  constexpr int64_t kLongestSide = 1 << 14;
  return step.outputs[0].dtype == DType::kFloat32 && op.rows.count >= 2 &&
         std::max({op.rows.size, op.rows.count, op.columns.size, op.columns.count}) <= kLongestSide;
}

template <typename P>
void LaunchStrips(const char* name, const void* kernel, int rows, const P& op,
                  const Launcher& launcher) {
  const int64_t per_plane = CeilDiv(op.rows.count, rows) * op.columns.count;
  const Strips strips = {op.planes * per_plane, MakeDivisor(per_plane),
                         MakeDivisor(op.columns.count)};
  launcher.Launch(name, kernel, {CeilDiv(strips.count, kBlock)},
                  StripParameters<P>{op, OperandsOf(launcher.context), strips, launcher.guard()});
}

void LaunchPool(const PoolWindows& op, const Launcher& launcher) {
  const auto is_near = [](const Slide& axis) {
    return std::max({axis.stride, axis.dilation, std::abs(axis.before)}) <= 1 << 14;
  };
  const int64_t side = std::max(op.rows.kernel, op.columns.kernel);
  if (side > 3 || launcher.step.outputs.size() > 1 || !SuitsStrips(op, launcher.step) ||
      !is_near(op.rows) || !is_near(op.columns)) {
    return LaunchItems(op, launcher);
  }
  LaunchStrips("pool_strips", SmallWindowsKernel(op.pooling, side), kPoolRows, op, launcher);
}

void LaunchResample(const Resample& op, const Launcher& launcher) {
  const int64_t taps = op.rows.taps;
  if (taps != op.columns.taps || (taps != 1 && taps != 2) || !SuitsStrips(op, launcher.step)) {
    return LaunchItems(op, launcher);
  }
  LaunchStrips("resample_strips", FewTapsKernel(taps), kBlendRows, op, launcher);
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
  kernels.Add<PoolWindows, LaunchPool>(PoolWindows::kTypes);
  kernels.Add<Resample, LaunchResample>(Resample::kTypes);
  AddItemwise<AddOverlaps, ResizeTaps, SamplePoints, AlignRegions, PoolRegions, UnitRoots,
              FourierPass>(kernels);
}

}  // namespace tensord::cuda
