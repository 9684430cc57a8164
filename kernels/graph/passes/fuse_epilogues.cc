#include <algorithm>
#include <optional>

#include "kernels/graph/passes/patterns.h"
#include "kernels/graph/passes/single_op.h"
#include "kernels/graph/primitives/contraction.h"
#include "kernels/graph/primitives/convolution_nhwc.h"
#include "kernels/graph/primitives/packed.h"

namespace tensord {
namespace {

Epilogue EpilogueOf(MapOp op) {
  switch (op) {
    case MapOp::kRelu: return Epilogue::kRelu;
    case MapOp::kGelu: return Epilogue::kGelu;
    case MapOp::kGeluTanh: return Epilogue::kGeluTanh;
    case MapOp::kSigmoid: return Epilogue::kSigmoid;
    case MapOp::kTanh: return Epilogue::kTanh;
    default: return Epilogue::kNone;
  }
}

// `addend` as the third input of `step`, if it can be.
std::optional<View> AsAddend(const Step& step, const View& addend) {
  const Shape& shape = step.outputs[0].shape;
  std::optional<View> x = InShape(addend, shape);
  if (!x || step.primitive.Is<MatrixProduct>()) return x;
  for (int axis = 0; axis < x->rank(); ++axis) {
    if (shape[axis] != 1 && x->strides[axis] != (axis == 1 ? 1 : 0)) return std::nullopt;
  }
  x->shape = {shape[1]};
  x->strides = {1};
  return x;
}

// Adds `addend` to the inputs of `step`, a copy of whose primitive is `op`, if it can be.
bool TakeAddend(const Step& step, const View& addend, auto& /*op*/, Views& inputs) {
  const std::optional<View> x = inputs.size() > 2 ? std::nullopt : AsAddend(step, addend);
  if (x) inputs.push_back(*x);
  return x.has_value();
}

bool TakeAddend(const Step& step, const View& addend, PackedProduct& op, Views& inputs) {
  std::optional<View> x = InShape(addend, step.outputs[0].shape);
  if (!x || x->strides[1] != 1 || op.has_addend) return false;
  if (x->strides[0] == 0 && !op.has_bias) {
    op.has_bias = true;
    x->shape = {x->shape[1]};
    x->strides = {1};
  } else {
    op.has_addend = true;
  }
  inputs.push_back(*x);
  return true;
}

bool TakeAddend(const Step& step, const View& addend, ConvolutionNhwc& /*op*/, Views& inputs) {
  if (inputs.size() > ConvolutionNhwc::kAddend || !addend.dense()) return false;
  inputs.push_back(WithShape(addend, step.outputs[0].shape));
  return true;
}

// `step`, a P, followed by `op` of the Map step that reads its result as input `i`.
template <typename P>
std::optional<Step> Extended(const Step& step, const Step& map, MapOp op, size_t i) {
  P extended = *step.primitive.As<P>();
  if (extended.epilogue != Epilogue::kNone) return std::nullopt;
  Views inputs = step.inputs;
  if (op == MapOp::kAdd) {
    if (!TakeAddend(step, map.inputs[1 - i], extended, inputs)) return std::nullopt;
  } else {
    extended.epilogue = EpilogueOf(op);
    if (extended.epilogue == Epilogue::kNone) return std::nullopt;
  }
  View out = step.outputs[0];
  out.slot = map.outputs[0].slot;
  out.offset = map.outputs[0].offset;
  return Step{.primitive = std::move(extended),
              .inputs = std::move(inputs),
              .outputs = {std::move(out)},
              .origin = step.origin,
              .work_bytes = SaturatingAdd(step.work_bytes, map.work_bytes)};
}

}  // namespace

// The merged step takes the place of the Map, where the addend is ready, and leaves the first one
// without a reader.
void FuseEpilogues(Binding& binding) {
  const auto contracts = [](const Step& step) {
    return step.primitive.Is<MatrixProduct>() || step.primitive.Is<PackedProduct>() ||
           step.primitive.Is<Convolution>() || step.primitive.Is<ConvolutionNhwc>();
  };
  if (std::ranges::none_of(binding.steps, contracts)) return;
  const Dataflow flow(binding);
  for (Step& map : binding.steps) {
    const std::optional<MapOp> op = SingleOp(map);
    for (size_t i = 0; op && i < map.inputs.size(); ++i) {
      const View& x = map.inputs[i];
      if (flow.producer[x.slot] < 0 || flow.uses[x.slot] != 1) continue;
      Step& step = binding.steps[flow.producer[x.slot]];
      if (!contracts(step) || !kFloatTypes.contains(x.dtype) || x.dtype != step.outputs[0].dtype ||
          !x.dense() || x.size() != step.outputs[0].size()) {
        continue;
      }
      std::optional<Step> merged =
          step.primitive.Is<MatrixProduct>()   ? Extended<MatrixProduct>(step, map, *op, i)
          : step.primitive.Is<PackedProduct>() ? Extended<PackedProduct>(step, map, *op, i)
          : step.primitive.Is<Convolution>()   ? Extended<Convolution>(step, map, *op, i)
                                               : Extended<ConvolutionNhwc>(step, map, *op, i);
      if (!merged) continue;
      merged->fused = std::move(step.fused);
      NoteFusion(*merged, map);
      map = *std::move(merged);
      break;
    }
  }
}

}  // namespace tensord
