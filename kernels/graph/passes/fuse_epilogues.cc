// Moves element-wise steps into the product or convolution before them.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <optional>

#include "kernels/graph/passes/patterns.h"
#include "kernels/graph/passes/single_op.h"
#include "kernels/graph/primitives/channels_last.h"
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

// A Map step of one op, one of whose inputs is all of another step's result.
struct Follower {
  const Step& map;
  MapOp op;
  size_t input;

  // For an op of two operands.
  const View& other() const { return map.inputs[1 - input]; }
};

// Each Absorb changes `step`, whose primitive is `op`, to do the work of `next` too, if it can.
template <typename P>
bool Absorb(const Dataflow& /*flow*/, const Follower& next, P op, Step& step) {
  if (op.epilogue != Epilogue::kNone) return false;
  if (next.op == MapOp::kAdd) {
    if (!TakeAddend(step, next.other(), op, step.inputs)) return false;
  } else {
    op.epilogue = EpilogueOf(next.op);
    if (op.epilogue == Epilogue::kNone) return false;
  }
  step.primitive = std::move(op);
  step.work_bytes = SaturatingAdd(step.work_bytes, next.map.work_bytes);
  step.overwritable = 0;
  return true;
}

// The number that x is everywhere, if that is known; else NaN.
float NumberOf(const Dataflow& flow, const View& x) {
  const Tensor* constant = flow.constant[x.slot];
  float number = NAN;
  if (constant != nullptr && constant->size() == 1 && constant->dtype == DType::kFloat32) {
    std::memcpy(&number, constant->data(), sizeof(number));
  }
  return number;
}

bool Absorb(const Dataflow& flow, const Follower& next, PackedConvolution op, Step& step) {
  if (op.relu) {
    const float ceiling = next.op == MapOp::kMin ? NumberOf(flow, next.other()) : NAN;
    if (std::isnan(ceiling)) return false;
    op.ceiling = std::min(op.ceiling, ceiling);
  } else if (next.op == MapOp::kRelu ||
             (next.op == MapOp::kMax && NumberOf(flow, next.other()) == 0)) {
    op.relu = true;
  } else if (next.op == MapOp::kAdd && !op.has_addend && next.other().dense()) {
    op.has_addend = true;
    if (!op.by_winograd()) step.overwritable = 1U << step.inputs.size();
    View& addend = step.inputs.emplace_back(next.other());
    addend.shape = step.outputs[0].shape;
    addend.strides = step.outputs[0].strides;
  } else {
    return false;
  }
  step.primitive = op;
  return true;
}

// `step` and `next` as one step, if `step` is a P that can do both.
template <typename P>
std::optional<Step> Merged(const Dataflow& flow, const Step& step, const Follower& next) {
  const P* op = step.primitive.As<P>();
  if (op == nullptr) return std::nullopt;
  Step merged = {.primitive = step.primitive,
                 .inputs = step.inputs,
                 .outputs = step.outputs,
                 .origin = step.origin,
                 .work_bytes = step.work_bytes,
                 .overwritable = step.overwritable};
  if (!Absorb(flow, next, *op, merged)) return std::nullopt;
  merged.outputs[0].slot = next.map.outputs[0].slot;
  merged.outputs[0].offset = next.map.outputs[0].offset;
  return merged;
}

// The merged step takes the place of the Map, where the addend is ready, and leaves the first one
// without a reader.
template <typename... Primitives>
void FuseInto(Binding& binding) {
  const auto absorbs = [](const Step& step) { return (step.primitive.Is<Primitives>() || ...); };
  if (std::ranges::none_of(binding.steps, absorbs)) return;
  const Dataflow flow(binding);
  for (Step& map : binding.steps) {
    const std::optional<MapOp> op = SingleOp(map);
    for (size_t i = 0; op && i < map.inputs.size(); ++i) {
      const View& x = map.inputs[i];
      if (flow.producer[x.slot] < 0 || flow.uses[x.slot] != 1) continue;
      Step& step = binding.steps[flow.producer[x.slot]];
      if (!absorbs(step) || !kFloatTypes.contains(x.dtype) || x.dtype != step.outputs[0].dtype ||
          !x.dense() || x.size() != step.outputs[0].size()) {
        continue;
      }
      const Follower next = {.map = map, .op = *op, .input = i};
      std::optional<Step> merged;
      const auto attempt = [&](std::optional<Step> result) {
        if (result) merged = std::move(result);
      };
      (attempt(Merged<Primitives>(flow, step, next)), ...);
      if (!merged) continue;
      merged->fused = std::move(step.fused);
      NoteFusion(*merged, map);
      map = *std::move(merged);
      break;
    }
  }
}

}  // namespace

void FuseEpilogues(Binding& binding) {
  FuseInto<MatrixProduct, PackedProduct, Convolution, ConvolutionNhwc>(binding);
}

void FuseResiduals(Binding& binding) { FuseInto<PackedConvolution>(binding); }

}  // namespace tensord
