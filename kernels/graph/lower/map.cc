#include "kernels/graph/lower/map.h"

#include <algorithm>
#include <array>

#include "kernels/graph/lower/layout.h"
#include "kernels/graph/lower/map_step.h"
#include "kernels/graph/lower/views.h"
#include "kernels/graph/primitives/copy.h"
#include "kernels/tensor/error.h"

namespace tensord {
namespace {

// The inputs have that shape already.
View EmitMap(Builder& b, Map map, Views inputs, Dims shape) {
  const bool channels_last = b.ok() && std::ranges::any_of(inputs, KeepsChannelsLast);
  if (channels_last) {
    for (View& x : inputs) x = ToChannelsLast(x);
    shape = inputs[0].shape;
  }
  View y = b.NewValue(map.code.back().dtype, shape);
  if (b.ok()) b.Emit(MapStep(std::move(map), std::move(inputs), y));
  return channels_last ? FromChannelsLast(y) : y;
}

// As the bytes that could be moved in that time.
size_t CostOf(const MapInstruction& instruction) {
  if (instruction.kind != MapInstruction::Kind::kApply) return 0;
  const MapOp op = instruction.op;
  if (op >= MapOp::kMod && op <= MapOp::kPow) return 128;
  if (op < MapOp::kExp || op > MapOp::kGeluTanh) return 1;
  return instruction.dtype == DType::kFloat64 ? 128 : 8;
}

// Always of the highest rank among the operands.
Shape CommonShape(Builder& b, std::initializer_list<Term> operands) {
  Shape shape;
  for (const Term& term : operands) {
    if (term.view == nullptr) continue;
    std::optional<Shape> both = BroadcastShapes(shape, term.view->shape);
    if (!both) {
      b.Fail(Invalid("shapes ", FormatDims(shape), " and ", FormatDims(term.view->shape),
                     " do not broadcast: from the last axis back, sizes must be equal or 1"));
      both = Shape(std::max(shape.size(), term.view->shape.size()), 0);
    }
    shape = *std::move(both);
  }
  return shape;
}

DType CommonDType(Builder& b, MapOp op, absl::Span<const Term> operands) {
  std::optional<DType> dtype;
  for (const Term& term : operands) {
    if (term.view == nullptr) continue;
    if (dtype && *dtype != term.view->dtype) {
      b.Fail(Invalid("the operands are ", *dtype, " and ", term.view->dtype,
                     ", but must share a dtype; cast one of them"));
    }
    dtype = term.view->dtype;
  }
  if (!dtype) {
    b.Fail(absl::InternalError(absl::StrCat(MapOpName(op), " of numbers alone has no dtype")));
  } else if (!MapOpDTypes(op).contains(*dtype)) {
    b.Fail(Invalid(MapOpName(op), " takes ", MapOpDTypes(op).ToString(), ", not ", *dtype,
                   "; cast it first"));
  }
  return dtype.value_or(DType::kFloat32);
}

}  // namespace

Step MapStep(Map map, Views inputs, const View& output) {
  size_t element_bytes = SizeOf(output.dtype);
  for (const MapInstruction& instruction : map.code) element_bytes += CostOf(instruction);
  uint32_t overwritable = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    element_bytes += SizeOf(inputs[i].dtype);
    const auto keeps_pace = [&](const View& other) {
      return other.slot != inputs[i].slot || (other.dense() && other.offset == inputs[i].offset &&
                                              SizeOf(other.dtype) == SizeOf(output.dtype));
    };
    if (std::ranges::all_of(inputs, keeps_pace)) overwritable |= 1U << i;
  }
  return {.primitive = std::move(map),
          .inputs = std::move(inputs),
          .outputs = {output},
          .work_bytes = SaturatingMul(output.size(), element_bytes),
          .overwritable = overwritable};
}

View Apply(Builder& b, MapOp op, std::initializer_list<Term> operands) {
  const absl::Span<const Term> terms(operands);
  const bool selects = op == MapOp::kWhere;
  const DType dtype = CommonDType(b, op, terms.subspan(selects ? 1 : 0));
  const Shape shape = CommonShape(b, operands);
  if (std::ssize(terms) != Arity(op)) {
    b.Fail(absl::InternalError(absl::StrCat(MapOpName(op), " takes ", Arity(op), " operands")));
    return b.NewValue(dtype, shape);
  }
  if (selects && terms[0].view != nullptr && terms[0].view->dtype != DType::kBool) {
    b.Fail(Invalid("the condition is ", terms[0].view->dtype, ", but must be bool; cast it first"));
  }

  Map map;
  map.code.reserve(terms.size() + 1);
  Views inputs;
  std::array<int, 3> values = {};
  for (size_t i = 0; i < terms.size(); ++i) {
    if (const View* view = terms[i].view) {
      values[i] = map.Add(MapInstruction::Input(view->dtype, static_cast<int>(inputs.size())));
      inputs.push_back(BroadcastTo(b, *view, shape));
    } else {
      const DType own = selects && i == 0 ? DType::kBool : dtype;
      values[i] = map.Add(MapInstruction::Immediate(own, terms[i].number));
    }
  }
  map.Add(MapInstruction::Apply(op, dtype, values[0], values[1], values[2]));
  return EmitMap(b, std::move(map), std::move(inputs), shape);
}

View Cast(Builder& b, const View& x, DType to) {
  if (x.dtype == to) return x;
  if (x.dense()) return b.Emit(Convert{}, {Dense(b, x)}, to, x.shape);
  return EmitMap(b, {.code = {MapInstruction::Input(x.dtype, 0), MapInstruction::Convert(to, 0)}},
                 {x}, x.shape);
}

View Widen(Builder& b, const View& x) {
  const bool is_half = x.dtype == DType::kFloat16 || x.dtype == DType::kBFloat16;
  return is_half ? Cast(b, x, DType::kFloat32) : x;
}

View Iota(Builder& b, DType dtype, int64_t count) {
  Map map = {.code = {MapInstruction::Position()}};
  if (dtype != DType::kInt64) map.Add(MapInstruction::Convert(dtype, 0));
  return EmitMap(b, std::move(map), {}, {count});
}

}  // namespace tensord
