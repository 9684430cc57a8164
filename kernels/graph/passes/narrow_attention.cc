#include <algorithm>
#include <cmath>

#include "kernels/graph/passes/patterns.h"
#include "kernels/graph/primitives/attention.h"
#include "kernels/graph/primitives/copy.h"

namespace tensord {
namespace {

// The elements that `x` is the cast of, if those are of `dtype`.
std::optional<View> BeforeCast(const Patterns& patterns, View x, DType dtype) {
  const Step* cast = patterns.Writer(x);
  if (cast == nullptr || !cast->primitive.Is<Convert>() || cast->inputs[0].dtype != dtype) {
    return std::nullopt;
  }
  x.slot = cast->inputs[0].slot;
  x.dtype = dtype;
  x.offset += cast->inputs[0].offset;
  return x;
}

// A mask that is where(x, 0, -inf), as x, which has a quarter of its bytes.
std::optional<View> AsBools(const Patterns& patterns, View mask) {
  const std::optional<Operation> choice = patterns.As(MapOp::kWhere, patterns.Writer(mask));
  if (!choice || choice->operands[1].number != 0 || choice->operands[2].number != -INFINITY) {
    return std::nullopt;
  }
  const View* condition = choice->operands[0].view;
  if (condition == nullptr || !condition->dense()) return std::nullopt;
  mask.slot = condition->slot;
  mask.dtype = DType::kBool;
  mask.offset += condition->offset;
  return mask;
}

}  // namespace

// The narrow step takes the place of the last cast.
void NarrowAttention(Binding& binding) {
  const auto attends = [](const Step& step) { return step.primitive.Is<Attention>(); };
  if (std::ranges::none_of(binding.steps, attends)) return;
  const Patterns patterns(binding);
  for (Step& step : binding.steps) {
    if (!attends(step) || step.outputs[0].dtype != DType::kFloat32) continue;
    if (const auto& op = *step.primitive.As<Attention>(); op.has_mask && !op.has_filter) {
      View& mask = step.inputs[Attention::kMask];
      mask = AsBools(patterns, mask).value_or(mask);
    }
    Step* cast = patterns.OnlyReader(step);
    if (cast == nullptr || !cast->primitive.Is<Convert>() ||
        patterns.Source(cast->inputs[0]) != &step) {
      continue;
    }
    Step narrow = {.primitive = step.primitive,
                   .inputs = step.inputs,
                   .outputs = {WithShape(cast->outputs[0], step.outputs[0].shape)},
                   .origin = step.origin,
                   .work_bytes = step.work_bytes};
    const DType half = cast->outputs[0].dtype;
    bool fits = half == DType::kFloat16 || half == DType::kBFloat16;
    for (int i = 0; fits && i < Attention::kMask; ++i) {
      const std::optional<View> operand = BeforeCast(patterns, step.inputs[i], half);
      fits = operand.has_value();
      if (fits) narrow.inputs[i] = *operand;
    }
    if (fits) Replace(*cast, std::move(narrow), {&step});
  }
}

}  // namespace tensord
