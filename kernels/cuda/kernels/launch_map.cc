#include "kernels/cuda/kernels/launch_map.h"

#include <algorithm>
#include <cstddef>

#include "kernels/cuda/kernels/kernel_set.h"
#include "kernels/cuda/kernels/map_operands.h"

namespace tensord::cuda {
namespace {

static_assert(kMapInputs == kMaxMapInputs && kMapValues == kMaxMapInstructions &&
              kMapAxes == kMaxRank);

using Operands = MapOperands<kMapAxes>;

// Leaves out axes of one element, and joins those that every input walks evenly. Returns the rank.
int MergeAxes(const Step& step, MapAxis* axes) {
  const Shape& shape = step.outputs[0].shape;
  int rank = 0;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    bool joins = rank > 0;
    for (size_t i = 0; joins && i < step.inputs.size(); ++i) {
      joins = step.inputs[i].strides[axis] == axes[rank - 1].strides[i] * axes[rank - 1].size;
    }
    if (joins) {
      axes[rank - 1].size *= shape[axis];
      continue;
    }
    MapAxis& added = axes[rank++];
    added.size = shape[axis];
    for (size_t i = 0; i < step.inputs.size(); ++i) added.strides[i] = step.inputs[i].strides[axis];
  }
  for (int axis = 0; axis + 1 < rank; ++axis) {
    const Divisor divisor = MakeDivisor(axes[axis].size);
    axes[axis].magic = divisor.magic;
    axes[axis].shift = divisor.shift;
  }
  return std::max(rank, 1);
}

void Describe(const Map& map, const Launcher& launcher, MapInterpreterParameters& p) {
  const StepContext& context = launcher.context;
  Operands& operands = p.operands;
  operands.fault_key = context.step > 0 ? context.fault.key : nullptr;
  operands.own_key = FaultKey(context.step, false, 0);
  operands.count = launcher.step.outputs[0].size();
  operands.out = context.outputs[0];
  std::copy_n(context.inputs.begin(), launcher.step.inputs.size(), operands.inputs);
  p.rank = MergeAxes(launcher.step, operands.axes);
  p.length = static_cast<int>(map.code.size());
  for (int i = 0; i < p.length; ++i) {
    const MapInstruction& instruction = map.code[i];
    const uint8_t* from = instruction.operands;
    const int arity = instruction.arity();
    operands.immediates[i] = instruction.bits;
    // The interpreter always reads two values, so one operand stands for both.
    p.code[i] = {.kind = static_cast<uint8_t>(instruction.kind),
                 .op = instruction.op,
                 .dtype = instruction.dtype,
                 .operand_dtype = arity == 0 ? instruction.dtype : map.code[from[arity - 1]].dtype,
                 .operands = {from[0], from[arity > 1 ? 1 : 0], from[2]}};
  }
}

MapLayout ChooseLayout(const Launcher& launcher, const MapInterpreterParameters& p) {
  // Each lane is a copy of the program.
  constexpr size_t kMostLanes = 8;
  const Step& step = launcher.step;
  const MapAxis* axes = p.operands.axes;
  const size_t out_bytes = SizeOf(step.outputs[0].dtype);
  size_t widest = out_bytes;
  for (const View& input : step.inputs) widest = std::max(widest, SizeOf(input.dtype));
  const size_t lanes = std::min(kWidestWord / widest, kMostLanes);

  MapLayout layout = {.rank = static_cast<uint8_t>(p.rank)};
  if (Address(launcher.context.outputs[0]) % (lanes * out_bytes) != 0 ||
      (p.rank > 1 && axes[0].size % lanes != 0)) {
    return layout;
  }
  layout.lanes = static_cast<uint8_t>(lanes);
  for (size_t i = 0; i < step.inputs.size(); ++i) {
    uint64_t starts = Address(launcher.context.inputs[i]) / SizeOf(step.inputs[i].dtype);
    for (int axis = 1; axis < p.rank; ++axis) starts |= axes[axis].strides[i];
    if (axes[0].strides[i] == 0) layout.access[i] = MapLayout::Access::kRepeated;
    if (axes[0].strides[i] == 1 && starts % lanes == 0) {
      layout.access[i] = MapLayout::Access::kPacked;
    }
  }
  return layout;
}

void Interpret(const Launcher& launcher, const MapInterpreterParameters& p) {
  constexpr int64_t kElementsPerThread = 4;
  launcher.Launch(
      "map", MapInterpreterKernel(),
      {.x = CeilDiv(p.operands.count, kMapBlock * kElementsPerThread), .block = kMapBlock}, p);
}

void LaunchMap(const Map& map, const Launcher& launcher) {
  if (launcher.step.outputs[0].size() == 0) return;
  MapInterpreterParameters p = {};
  Describe(map, launcher, p);
  Interpret(launcher, p);
}

}  // namespace

void ForEachLaunch(const Step& step, const StepContext& context, FindMapKernel find,
                   absl::FunctionRef<void(const KernelLaunch&)> launch) {
  const Map* map = step.primitive.As<Map>();
  if (map == nullptr || step.outputs[0].size() == 0) return ForEachLaunch(step, context, launch);
  const Launcher launcher = {step, context, launch};
  MapInterpreterParameters p = {};
  Describe(*map, launcher, p);
  const MapLayout layout = ChooseLayout(launcher, p);
  const void* kernel = find(*map, layout);
  if (kernel == nullptr) return Interpret(launcher, p);

  const auto without_spare_axes = [&](KernelLaunch whole) {
    whole.parameter_bytes = offsetof(Operands, axes) + p.rank * sizeof(MapAxis);
    launch(whole);
  };
  const int64_t tile = kMapBlock * layout.lanes * MapPacksInFlight(layout.lanes);
  Launcher{step, context, without_spare_axes}.Launch(
      "generated_map", kernel, {.x = CeilDiv(p.operands.count, tile), .block = kMapBlock},
      p.operands);
}

void AddMapKernels(KernelSet& kernels) { kernels.Add<Map, LaunchMap>(kAnyType); }

}  // namespace tensord::cuda
