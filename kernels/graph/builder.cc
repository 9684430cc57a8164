#include "kernels/graph/builder.h"

#include <cmath>

#include "absl/container/flat_hash_map.h"
#include "kernels/graph/memory_plan.h"
#include "kernels/tensor/error.h"

namespace tensord {
namespace {

View Reshaped(View dense, Dims shape) {
  dense.strides = DenseStrides(shape);
  dense.shape = Shape(shape.begin(), shape.end());
  return dense;
}

// float32 arithmetic serves float32 only where it rounds no factor, and half floats wherever the
// factor is within its range.
bool FitsFloat32(double factor, DType dtype) {
  if (factor == 0 || !std::isfinite(factor)) return true;
  const auto narrow = static_cast<float>(factor);
  return dtype == DType::kFloat32 ? narrow == factor : std::isnormal(narrow);
}

// uint64 ids are read as int64, where none may be taken for a negative padding id.
Padding PaddingFor(const View& ids, Padding padding) {
  return kUnsignedTypes.contains(ids.dtype) && padding.id < 0 ? Padding{} : padding;
}

}  // namespace

View SliceView(View x, int axis, int64_t start, int64_t size) {
  x.shape[axis] = size;
  if (x.size() != 0) x.offset += start * x.strides[axis];
  return x;
}

View Builder::AddInput(DType dtype, Dims shape) {
  ++binding_.num_inputs;
  return NewValue(dtype, shape);
}

View Builder::NewValue(DType dtype, Dims shape) {
  binding_.slots.push_back({.bytes = ByteSize(dtype, shape)});
  return Reshaped({.slot = static_cast<int>(binding_.slots.size()) - 1, .dtype = dtype}, shape);
}

absl::StatusOr<View> Builder::NewResult(DType dtype, Dims shape) {
  TD_RETURN_IF_ERROR(Within("the result", CheckedByteSize(dtype, shape).status()));
  return NewValue(dtype, shape);
}

void Builder::Emit(Step step, size_t read_bytes) {
  size_t work = read_bytes;
  for (const View& output : step.outputs) work = SaturatingAdd(work, output.bytes());
  // Indices count as read, so a step that only has indices to check is kept.
  if (work == 0) return;
  binding_.work_bytes = SaturatingAdd(binding_.work_bytes, work);
  step.origin = origin_;
  binding_.steps.push_back(std::move(step));
}

View Builder::Dense(const View& x) {
  if (x.dense()) return Reshaped(x, x.shape);
  View y = NewValue(x.dtype, x.shape);
  Emit({.primitive = StridedCopy{}, .inputs = {x}, .outputs = {y}}, x.bytes());
  return y;
}

void Builder::AddTable(Step& step, const Named& table) {
  step.inputs.push_back(Dense(table.view));
  step.labels.push_back({.name = std::string(table.name),
                         .shape = table.view.shape,
                         .is_unsigned = kUnsignedTypes.contains(table.view.dtype)});
}

void Builder::AddFlat(Step& step, const Named& operand) {
  AddTable(step, operand);
  step.inputs.back() = Reshaped(step.inputs.back(), {operand.view.size()});
}

absl::Status Builder::AddIndex(Step& step, const Named& index) {
  AddFlat(step, index);
  View& view = step.inputs.back();
  if (view.dtype == DType::kUInt64) view.dtype = DType::kInt64;
  TD_ASSIGN_OR_RETURN(view,
                      Convert(view, view.dtype == DType::kInt32 ? view.dtype : DType::kInt64));
  return absl::OkStatus();
}

absl::StatusOr<View> Builder::Convert(const View& x, DType to) {
  if (x.dtype == to) return x;
  TD_ASSIGN_OR_RETURN(View y, NewResult(to, x.shape));
  Emit({.primitive = tensord::Convert{}, .inputs = {Dense(x)}, .outputs = {y}}, x.bytes());
  return y;
}

absl::StatusOr<View> Builder::Affine(const View& x, tensord::Affine op) {
  const bool may_narrow = kFloatTypes.contains(x.dtype) && x.dtype != DType::kFloat64;
  op.wide = !may_narrow || !FitsFloat32(op.scale, x.dtype) || !FitsFloat32(op.bias, x.dtype) ||
            !FitsFloat32(op.alpha, x.dtype);
  View y = NewValue(x.dtype, x.shape);
  Emit({.primitive = op, .inputs = {Dense(x)}, .outputs = {y}}, x.bytes());
  return y;
}

absl::StatusOr<View> Builder::GatherRows(const Named& w, const Named& ids, Padding padding) {
  const int64_t width = w.view.shape[1];
  Shape shape = ids.view.shape;
  shape.push_back(width);
  TD_ASSIGN_OR_RETURN(View y, NewResult(w.view.dtype, shape));
  Step step{.primitive = tensord::GatherRows{.padding = PaddingFor(ids.view, padding)},
            .outputs = {Reshaped(y, {ids.view.size(), width})}};
  AddTable(step, w);
  TD_RETURN_IF_ERROR(AddIndex(step, ids));
  Emit(std::move(step), y.bytes() + ids.view.bytes());
  return y;
}

absl::StatusOr<View> Builder::GatherReduce(const Named& w, const Named& ids,
                                           const std::optional<Named>& offsets,
                                           const std::optional<Named>& weights, Reduction reduction,
                                           Padding padding) {
  const int64_t width = w.view.shape[1];
  const int64_t bags = offsets ? offsets->view.size() - 1 : ids.view.shape[0];
  TD_ASSIGN_OR_RETURN(View y, NewResult(w.view.dtype, {bags, width}));
  Step step{.primitive = tensord::GatherReduce{.reduction = reduction,
                                               .padding = PaddingFor(ids.view, padding),
                                               .has_offsets = offsets.has_value(),
                                               .has_weights = weights.has_value()},
            .outputs = {y}};
  AddTable(step, w);
  TD_RETURN_IF_ERROR(AddIndex(step, ids));
  if (offsets) TD_RETURN_IF_ERROR(AddIndex(step, *offsets));
  if (weights) AddFlat(step, *weights);
  const size_t rows = SaturatingMul(SaturatingMul(ids.view.size(), width), SizeOf(y.dtype));
  Emit(std::move(step),
       SaturatingAdd(rows, ids.view.bytes() + (offsets ? offsets->view.bytes() : 0)));
  return y;
}

absl::StatusOr<View> Builder::PadSegments(const Named& x, const Named& offsets, int64_t length) {
  TD_ASSIGN_OR_RETURN(View y, NewResult(x.view.dtype, {offsets.view.size() - 1, length}));
  Step step{.primitive = tensord::PadSegments{}, .outputs = {y}};
  AddFlat(step, x);
  TD_RETURN_IF_ERROR(AddIndex(step, offsets));
  Emit(std::move(step), std::min(x.view.bytes(), y.bytes()) + offsets.view.bytes());
  return y;
}

Binding Builder::Finish(std::vector<View> outputs, absl::Span<const bool> kept) && {
  // All copies out of one slot make one step, so that the parts of a split take one pass.
  std::vector<Step> copies;
  absl::flat_hash_map<std::pair<int, DType>, size_t> copy_of;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const View x = outputs[i];
    const bool pins = i < kept.size() && kept[i] && x.bytes() < binding_.slots[x.slot].bytes;
    if (x.size() != 0 && x.dense() && !pins) continue;
    outputs[i] = NewValue(x.dtype, x.shape);
    if (x.size() == 0) continue;
    const auto [it, is_new] = copy_of.try_emplace({x.slot, x.dtype}, copies.size());
    if (is_new) copies.push_back({.primitive = StridedCopy{}});
    copies[it->second].inputs.push_back(x);
    copies[it->second].outputs.push_back(outputs[i]);
  }
  for (Step& copy : copies) {
    size_t read_bytes = 0;
    for (const View& input : copy.inputs) read_bytes = SaturatingAdd(read_bytes, input.bytes());
    Emit(std::move(copy), read_bytes);
  }
  binding_.outputs = std::move(outputs);
  PlanMemory(binding_);
  return std::move(binding_);
}

}  // namespace tensord
