#include <algorithm>
#include <cstring>
#include <optional>

#include "kernels/graph/passes/passes.h"
#include "kernels/graph/passes/single_op.h"
#include "kernels/graph/primitives/channels_last.h"

namespace tensord {
namespace {

// The number that x is everywhere, if that is known; else NaN.
float NumberOf(const Dataflow& flow, const View& x) {
  const Tensor* constant = flow.constant[x.slot];
  float number = NAN;
  if (constant != nullptr && constant->size() == 1 && constant->dtype == DType::kFloat32) {
    std::memcpy(&number, constant->data(), sizeof(number));
  }
  return number;
}

// The convolution, followed by the Map step that reads all of its result as input `i`.
std::optional<Step> Extended(const Dataflow& flow, const Step& convolution, const Step& map,
                             size_t i) {
  const std::optional<MapOp> next = SingleOp(map);
  if (!next || map.inputs[i].dtype != DType::kFloat32) return std::nullopt;
  PackedConvolution op = *convolution.primitive.As<PackedConvolution>();
  Step step = {.primitive = op,
               .inputs = convolution.inputs,
               .outputs = convolution.outputs,
               .origin = convolution.origin,
               .work_bytes = convolution.work_bytes,
               .overwritable = convolution.overwritable};
  View& out = step.outputs[0];
  if (op.relu) {
    if (next != MapOp::kMin) return std::nullopt;
    const float ceiling = NumberOf(flow, map.inputs[1 - i]);
    if (std::isnan(ceiling)) return std::nullopt;
    op.ceiling = std::min(op.ceiling, ceiling);
  } else if (next == MapOp::kRelu ||
             (next == MapOp::kMax && NumberOf(flow, map.inputs[1 - i]) == 0)) {
    op.relu = true;
  } else if (next == MapOp::kAdd && !op.has_addend && map.inputs[1 - i].dense()) {
    op.has_addend = true;
    if (!op.by_winograd()) step.overwritable = 1U << step.inputs.size();
    View& addend = step.inputs.emplace_back(map.inputs[1 - i]);
    addend.shape = out.shape;
    addend.strides = out.strides;
  } else {
    return std::nullopt;
  }
  step.primitive = op;
  out.slot = map.outputs[0].slot;
  out.offset = map.outputs[0].offset;
  return step;
}

}  // namespace

// The merged step takes the place of the Map, where the addend is ready.
void FuseResiduals(Binding& binding) {
  const auto convolves = [](const Step& step) { return step.primitive.Is<PackedConvolution>(); };
  if (std::ranges::none_of(binding.steps, convolves)) return;
  const Dataflow flow(binding);
  for (Step& map : binding.steps) {
    for (size_t i = 0; map.primitive.Is<Map>() && i < map.inputs.size(); ++i) {
      const View& x = map.inputs[i];
      if (flow.producer[x.slot] < 0 || flow.uses[x.slot] != 1) continue;
      Step& step = binding.steps[flow.producer[x.slot]];
      if (!convolves(step) || !x.dense() || x.size() != step.outputs[0].size()) continue;
      if (std::optional<Step> merged = Extended(flow, step, map, i)) {
        merged->fused = std::move(step.fused);
        NoteFusion(*merged, map);
        map = *std::move(merged);
      }
    }
  }
}

}  // namespace tensord
