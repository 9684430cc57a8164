#include "kernels/graph/lower/rows.h"

#include <algorithm>

#include "kernels/graph/lower/check.h"
#include "kernels/graph/lower/map.h"
#include "kernels/graph/lower/views.h"
#include "kernels/graph/primitives/quantized_rows.h"
#include "kernels/graph/primitives/ragged.h"
#include "kernels/tensor/error.h"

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

// x's shape, with `leading` in place of its first `axes`.
Shape WithRows(Dims leading, const View& x, int axes = 1) {
  Shape shape(leading.begin(), leading.end());
  shape.insert(shape.end(), x.shape.begin() + axes, x.shape.end());
  return shape;
}

// A step whose first input and whose output are rows as wide as x's axes from `axes` on.
View EmitOnRows(Builder& b, Primitive op, const View& x, int axes, Views others, Dims leading) {
  View y = b.NewValue(x.dtype, WithRows(leading, x, axes));
  if (!b.ok() || y.size() == 0) return y;
  const int64_t width = Product(x.shape, axes, x.rank());
  others.insert(others.begin(), Reshape(b, Dense(b, x), {x.size() / width, width}));
  b.Emit({.primitive = std::move(op),
          .inputs = std::move(others),
          .outputs = {Reshape(b, y, {y.size() / width, width})}});
  return y;
}

// Bags of any shape, to which the result adds the width.
View EmitBags(Builder& b, const Named& w, const Named& ids, const std::optional<Named>& offsets,
              const std::optional<Named>& weights, GatherReduce op, Shape bags) {
  const int64_t stored = w.view.shape[1];
  const int64_t width = op.bits == 0 ? stored : (stored - TrailerBytes(op.bits)) * (8 / op.bits);
  const int64_t count = NumElements(bags);
  bags.push_back(width);
  View y = b.NewValue(op.bits == 0 ? w.view.dtype : DType::kFloat32, bags);
  op.padding = PaddingFor(ids.view, op.padding);
  op.has_offsets = offsets.has_value();
  op.has_weights = weights.has_value();
  Step step{.primitive = op, .outputs = {Reshape(b, y, {count, width})}};
  AddOperand(step, w, Dense(b, w.view));
  AddIndex(b, step, ids);
  if (offsets) AddIndex(b, step, *offsets);
  if (weights) AddFlat(b, step, *weights);
  const size_t rows = SaturatingMul(SaturatingMul(ids.view.size(), width), SizeOf(y.dtype));
  Emit(b, std::move(step),
       SaturatingAdd(rows, ids.view.bytes() + (offsets ? offsets->view.bytes() : 0)));
  return y;
}

}  // namespace

std::string RowsRule(std::string_view table, int64_t rows) {
  if (rows == 0) return absl::StrCat(table, " has no rows");
  return absl::StrCat(table, " has ", rows, rows == 1 ? " row" : " rows", " (valid: 0 to ",
                      rows - 1, ")");
}

View LookUpRows(Builder& b, const Named& w, const Named& ids, Padding padding, int bits) {
  if (bits != 0) {
    return EmitBags(b, w, ids, {}, {}, {.padding = padding, .bits = bits}, ids.view.shape);
  }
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
                const std::optional<Named>& weights, GatherReduce op) {
  const int64_t bags = offsets ? offsets->view.size() - 1 : ids.view.shape[0];
  return EmitBags(b, w, ids, offsets, weights, op, {bags});
}

View SpreadSegments(Builder& b, const Named& x, const Named& offsets, int64_t length) {
  View y = b.NewValue(x.view.dtype, {offsets.view.size() - 1, length});
  Step step{.primitive = PadSegments{}, .outputs = {y}};
  AddFlat(b, step, x);
  AddIndex(b, step, offsets);
  Emit(b, std::move(step), std::min(x.view.bytes(), y.bytes()) + offsets.view.bytes());
  return y;
}

View ReduceSegments(Builder& b, const View& x, const View& offsets, Reduction reduction) {
  const int64_t segments = offsets.size() - 1;
  if (x.size() == 0) return Full(b, x.dtype, WithRows({segments}, x), 0);
  const View numbers = x.dtype == DType::kBool ? Cast(b, x, DType::kUInt8) : x;
  return Cast(b, EmitOnRows(b, SegmentReduce{reduction}, numbers, 1, {offsets}, {segments}),
              x.dtype);
}

View SoftmaxSegments(Builder& b, const View& x, const View& offsets) {
  if (x.size() == 0) return x;
  const int64_t rows = x.shape[0];
  if (x.dtype == DType::kFloat32 && x.size() == rows) {
    const View flat = Reshape(b, Dense(b, x), {rows});
    const size_t work =
        SaturatingAdd(SaturatingMul(x.bytes(), 4), SaturatingMul(offsets.size(), 64));
    return Reshape(b, b.Emit(SegmentSoftmax{}, {flat, offsets}, x.dtype, {rows}, work), x.shape);
  }
  const auto of_own_segment = [&](const View& values, Reduction reduction) {
    return ExpandSegments(b, ReduceSegments(b, values, offsets, reduction), offsets, rows);
  };
  const View powers = Exp(b, Sub(b, x, of_own_segment(x, Reduction::kMax)));
  return Div(b, powers, of_own_segment(powers, Reduction::kSum));
}

View ReverseSegments(Builder& b, const View& x, const View& offsets) {
  return EmitOnRows(b, MoveSegments{SegmentMove::kReverse}, x, 1, {offsets}, {x.shape[0]});
}

View ExpandSegments(Builder& b, const View& x, const View& offsets, int64_t rows) {
  return EmitOnRows(b, MoveSegments{SegmentMove::kExpand}, x, 1, {offsets}, {rows});
}

View PadSegmentRows(Builder& b, const View& x, const View& offsets, int64_t length,
                    const View& fill) {
  return EmitOnRows(b, MoveSegments{SegmentMove::kPad, length}, x, 1, {offsets, fill},
                    {offsets.size() - 1, length});
}

View UnpadSegments(Builder& b, const View& x, const View& offsets, int64_t rows) {
  return EmitOnRows(b, MoveSegments{SegmentMove::kUnpad, x.shape[1]}, x, 2, {offsets}, {rows});
}

}  // namespace tensord
