#include "kernels/graph/lower/rows.h"

#include <algorithm>

#include "kernels/graph/lower/check.h"
#include "kernels/graph/lower/views.h"

namespace tensord {
namespace {

// uint64 ids are read as int64, where none may be taken for a negative padding id.
Padding PaddingFor(const View& ids, Padding padding) {
  return kUnsignedTypes.contains(ids.dtype) && padding.id < 0 ? Padding{} : padding;
}

void AddOperand(Step& step, const Named& operand, View prepared) {
  step.inputs.push_back(std::move(prepared));
  step.labels.push_back({.name = std::string(operand.name),
                         .shape = operand.view.shape,
                         .is_unsigned = kUnsignedTypes.contains(operand.view.dtype)});
}

void AddFlat(Builder& b, Step& step, const Named& x) {
  AddOperand(step, x, Reshape(b, Dense(b, x.view), {-1}));
}

void AddIndex(Builder& b, Step& step, const Named& index) {
  AddOperand(step, index, Reshape(b, AsIndex(b, index.view), {-1}));
}

// Indices count as read, so a step that only has indices to check is kept.
void Emit(Builder& b, Step step, size_t read_bytes) {
  step.work_bytes = SaturatingAdd(read_bytes, step.outputs[0].bytes());
  if (step.work_bytes != 0) b.Emit(std::move(step));
}

}  // namespace

View LookUpRows(Builder& b, const Named& w, const Named& ids, Padding padding) {
  const int64_t width = w.view.shape[1];
  Shape shape = ids.view.shape;
  shape.push_back(width);
  View y = b.NewValue(w.view.dtype, shape);
  Step step{.primitive = GatherRows{.padding = PaddingFor(ids.view, padding)},
            .outputs = {Reshape(b, y, {ids.view.size(), width})}};
  AddOperand(step, w, Dense(b, w.view));
  AddIndex(b, step, ids);
  Emit(b, std::move(step), y.bytes() + ids.view.bytes());
  return y;
}

View ReduceBags(Builder& b, const Named& w, const Named& ids, const std::optional<Named>& offsets,
                const std::optional<Named>& weights, Reduction reduction, Padding padding) {
  const int64_t width = w.view.shape[1];
  const int64_t bags = offsets ? offsets->view.size() - 1 : ids.view.shape[0];
  View y = b.NewValue(w.view.dtype, {bags, width});
  Step step{.primitive = GatherReduce{.reduction = reduction,
                                      .padding = PaddingFor(ids.view, padding),
                                      .has_offsets = offsets.has_value(),
                                      .has_weights = weights.has_value()},
            .outputs = {y}};
  AddOperand(step, w, Dense(b, w.view));
  AddIndex(b, step, ids);
  if (offsets) AddIndex(b, step, *offsets);
  if (weights) AddFlat(b, step, *weights);
  const size_t rows = SaturatingMul(SaturatingMul(ids.view.size(), width), SizeOf(y.dtype));
  Emit(b, std::move(step),
       SaturatingAdd(rows, ids.view.bytes() + (offsets ? offsets->view.bytes() : 0)));
  return y;
}

View SpreadSegments(Builder& b, const Named& x, const Named& offsets, int64_t length) {
  View y = b.NewValue(x.view.dtype, {offsets.view.size() - 1, length});
  Step step{.primitive = PadSegments{}, .outputs = {y}};
  AddFlat(b, step, x);
  AddIndex(b, step, offsets);
  Emit(b, std::move(step), std::min(x.view.bytes(), y.bytes()) + offsets.view.bytes());
  return y;
}

}  // namespace tensord
