#include <algorithm>

#include "kernels/graph/passes/patterns.h"
#include "kernels/graph/passes/single_op.h"
#include "kernels/graph/primitives/copy.h"
#include "kernels/graph/primitives/normalize_sum.h"

namespace tensord {
namespace {

bool Suits(const Dataflow& flow, const Step& normalize) {
  const auto* op = normalize.primitive.As<NormalizeRows>();
  if (op == nullptr || op->norm == Norm::kUnitLength || normalize.outputs.size() != 1 ||
      normalize.inputs.size() < 2 || normalize.inputs[0].dtype != DType::kFloat32) {
    return false;
  }
  const int64_t length = normalize.inputs[0].shape[1];
  // The scale and the bias must be there already where the sum is taken.
  const auto is_ready = [&](const View& x) {
    return x.shape == Shape{1, length} && flow.producer[x.slot] < 0;
  };
  return normalize.inputs[0].size() != 0 && length % 4 == 0 && length <= NormalizeSum::kLongest &&
         std::all_of(normalize.inputs.begin() + 1, normalize.inputs.end(), is_ready);
}

// The step that does the work of all three, if one of the add's operands is cast from that dtype.
std::optional<Step> Fused(const Patterns& patterns, const Step& add, const Step& normalize,
                          const Step& rounding) {
  const Shape& shape = normalize.inputs[0].shape;
  for (int i = 0; i < 2; ++i) {
    const Step* widening = patterns.Source(add.inputs[i]);
    if (widening == nullptr || !widening->primitive.Is<Convert>() ||
        widening->inputs[0].dtype != rounding.outputs[0].dtype || !add.inputs[1 - i].dense()) {
      continue;
    }
    const NormalizeSum op = {.rows = *normalize.primitive.As<NormalizeRows>(),
                             .gives_wide = patterns.Uses(normalize.outputs[0]) > 1,
                             .gives_sum = patterns.Uses(add.outputs[0]) > 1};
    Step step = {
        .primitive = op,
        .inputs = {WithShape(widening->inputs[0], shape), WithShape(add.inputs[1 - i], shape)},
        .outputs = {WithShape(rounding.outputs[0], shape)},
        .origin = normalize.origin,
        .work_bytes = SaturatingAdd(add.work_bytes, normalize.work_bytes)};
    for (size_t k = 1; k < normalize.inputs.size(); ++k) {
      step.inputs.push_back(WithShape(normalize.inputs[k], {shape[1]}));
    }
    if (op.gives_wide) step.outputs.push_back(normalize.outputs[0]);
    if (op.gives_sum) step.outputs.push_back(WithShape(add.outputs[0], shape));
    return step;
  }
  return std::nullopt;
}

}  // namespace

// The merged step takes the place of the add, since the sum may have other readers.
void FuseNormalizedSums(Binding& binding) {
  const auto normalizes = [](const Step& step) { return step.primitive.Is<NormalizeRows>(); };
  if (std::ranges::none_of(binding.steps, normalizes)) return;
  const Dataflow flow(binding);
  const Patterns patterns(binding);
  for (Step& rounding : binding.steps) {
    if (!rounding.primitive.Is<Convert>() ||
        !NormalizeSum::kTypes.contains(rounding.outputs[0].dtype)) {
      continue;
    }
    Step* normalize = patterns.Source(rounding.inputs[0]);
    if (normalize == nullptr || !Suits(flow, *normalize)) continue;
    Step* add = patterns.Source(normalize->inputs[0]);
    if (add == nullptr || SingleOp(*add) != MapOp::kAdd) continue;
    std::optional<Step> fused = Fused(patterns, *add, *normalize, rounding);
    if (!fused) continue;
    Replace(*add, *std::move(fused), {normalize, &rounding});
    // Without results, they are dead.
    normalize->outputs.clear();
    rounding.outputs.clear();
  }
}

}  // namespace tensord
