#include "kernels/graph/passes/patterns.h"

#include <algorithm>
#include <cstring>

#include "kernels/graph/primitives/affine.h"
#include "kernels/graph/primitives/map.h"
#include "kernels/graph/strides.h"

namespace tensord {
namespace {

std::optional<double> FloatAt(DType dtype, const void* element) {
  if (!kFloatTypes.contains(dtype)) return std::nullopt;
  return VisitDType(dtype, [&]<typename T>(T value) {
    std::memcpy(&value, element, sizeof(T));
    return ConvertElement<double>(value);
  });
}

}  // namespace

std::optional<std::pair<const View*, double>> Operation::WithNumber() const {
  for (int i = 0; i < 2; ++i) {
    if (operands[i].view != nullptr && operands[1 - i].number) {
      return std::pair(operands[i].view, *operands[1 - i].number);
    }
  }
  return std::nullopt;
}

Patterns::Patterns(Binding& binding)
    : steps_(binding.steps), flow_(binding), last_reader_(binding.slots.size(), -1) {
  for (int i = 0; i < std::ssize(steps_); ++i) {
    for (const View& x : steps_[i].inputs) last_reader_[x.slot] = i;
  }
}

Step* Patterns::Writer(const View& x) const {
  // A pass may have added the slot.
  if (x.slot >= std::ssize(flow_.producer) || flow_.producer[x.slot] < 0) return nullptr;
  Step& step = steps_[flow_.producer[x.slot]];
  const bool is_plain =
      step.outputs.size() == 1 && step.outputs[0].dtype == x.dtype && step.outputs[0].offset == 0;
  return is_plain ? &step : nullptr;
}

Step* Patterns::Source(const View& x) const {
  Step* step = Writer(x);
  return step != nullptr && SameElements(x, step->outputs[0]) ? step : nullptr;
}

Step* Patterns::OnlySource(const View& x) const {
  Step* step = Source(x);
  return step != nullptr && Uses(x) == 1 ? step : nullptr;
}

Step* Patterns::OnlyReader(const Step& step) const {
  if (step.outputs.size() != 1) return nullptr;
  const int slot = step.outputs[0].slot;
  return flow_.uses[slot] == 1 && last_reader_[slot] >= 0 ? &steps_[last_reader_[slot]] : nullptr;
}

Operand Patterns::Read(const View& x) const {
  const Tensor* constant = x.slot < std::ssize(flow_.constant) ? flow_.constant[x.slot] : nullptr;
  for (int axis = 0; constant != nullptr && axis < x.rank(); ++axis) {
    if (x.shape[axis] != 1 && x.strides[axis] != 0) constant = nullptr;
  }
  if (constant == nullptr) return {.view = &x};
  return {.view = &x, .number = FloatAt(x.dtype, constant->data() + x.byte_offset())};
}

std::optional<Operation> Patterns::AsOperation(const Step* step) const {
  if (step == nullptr) return std::nullopt;
  if (const Affine* affine = step->primitive.As<Affine>()) {
    if (affine->activation != Activation::kNone || (affine->scale != 1 && affine->bias != 0)) {
      return std::nullopt;
    }
    const bool scales = affine->bias == 0;
    return Operation{
        scales ? MapOp::kMul : MapOp::kAdd,
        {Read(step->inputs[0]), Operand{.number = scales ? affine->scale : affine->bias}}};
  }
  using Kind = MapInstruction::Kind;
  const Map* map = step->primitive.As<Map>();
  if (map == nullptr || map->code.back().kind != Kind::kApply) return std::nullopt;
  const MapInstruction& last = map->code.back();
  Operation operation = {.op = last.op};
  for (int i = 0; i < last.arity(); ++i) {
    const MapInstruction& from = map->code[last.operands[i]];
    Operand& operand = operation.operands[i];
    if (from.kind == Kind::kInput) operand = Read(step->inputs[from.operands[0]]);
    if (from.kind == Kind::kImmediate) operand.number = FloatAt(from.dtype, &from.bits);
    if (operand.view == nullptr && !operand.number) return std::nullopt;
  }
  return operation;
}

std::optional<Operation> Patterns::As(MapOp op, const Step* step) const {
  std::optional<Operation> operation = AsOperation(step);
  return operation && operation->op == op ? operation : std::nullopt;
}

bool SameElements(const View& a, const View& b) {
  if (a.slot != b.slot || a.dtype != b.dtype || a.offset != b.offset || a.size() != b.size()) {
    return false;
  }
  if (a.dense() || b.dense()) return a.dense() && b.dense();
  const std::optional<View> like_b = InShape(a, b.shape);
  return like_b && like_b->strides == InShape(b, b.shape)->strides;
}

std::optional<View> InShape(const View& x, Dims shape) {
  std::optional<Shape> strides = StridesFor(x, shape);
  if (!strides) return std::nullopt;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) (*strides)[axis] = 0;
  }
  return View{x.slot, x.dtype, Shape(shape.begin(), shape.end()), *std::move(strides), x.offset};
}

View WithShape(View y, Dims shape) {
  y.strides = DenseStrides(shape);
  y.shape = Shape(shape.begin(), shape.end());
  return y;
}

void Replace(Step& last, Step fused, const std::vector<Step*>& parts) {
  if (fused.origin.empty()) fused.origin = last.origin;
  const auto note = [&](const Step& part) {
    if (part.origin != fused.origin && std::ranges::count(fused.fused, part.origin) == 0) {
      fused.fused.push_back(part.origin);
    }
  };
  for (const Step* part : parts) note(*part);
  note(last);
  last = std::move(fused);
}

}  // namespace tensord
