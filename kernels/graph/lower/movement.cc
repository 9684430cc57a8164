#include "kernels/graph/lower/movement.h"

#include <algorithm>
#include <cstring>
#include <optional>

#include "kernels/graph/lower/layout.h"
#include "kernels/graph/primitives/movement.h"
#include "kernels/tensor/error.h"

namespace tensord {
namespace {

int64_t AddSizes(Builder& b, int64_t first, int64_t second) {
  int64_t sum = 0;
  if (!__builtin_add_overflow(first, second, &sum)) return sum;
  b.Fail(MakeError(absl::StatusCode::kInvalidArgument, "SIZE_OVERFLOW", "",
                   absl::StrCat("sizes ", first, " and ", second, " add up to more than 2^63")));
  return 0;
}

// x, which is not empty, as [outer, size, inner].
View AroundAxis(Builder& b, const View& x, int axis) {
  return Reshape(b, x,
                 {Product(x.shape, 0, axis), x.shape[axis], Product(x.shape, axis + 1, x.rank())});
}

// As Gather and Scatter take them: a side along which they only repeat gets the size 1.
View IndicesAroundAxis(Builder& b, View indices, int axis) {
  for (const auto& [begin, end] : {std::pair(0, axis), std::pair(axis + 1, indices.rank())}) {
    bool repeats = true;
    for (int i = begin; i < end; ++i) repeats &= indices.shape[i] == 1 || indices.strides[i] == 0;
    for (int i = begin; repeats && i < end; ++i) indices.shape[i] = 1;
  }
  return Dense(b, AroundAxis(b, indices, axis));
}

// Both operands are in Gather's form.
View EmitGather(Builder& b, const View& x, const View& indices, Dims shape) {
  constexpr size_t kLineBytes = 64;
  const Shape sizes = {x.shape[0], indices.shape[1], x.shape[2]};
  // The part of x that is read: all of it, or a line for each index.
  const size_t read = std::min(x.bytes(), SaturatingMul(indices.size(), kLineBytes));
  const size_t work = SaturatingAdd(2 * ByteSize(x.dtype, sizes), read + indices.bytes());
  return Reshape(b, b.Emit(Gather{}, {x, indices}, x.dtype, sizes, work), shape);
}

// Whether a gather of this shape needs a step. If not, the result is empty or the builder failed.
bool HasWork(Builder& b, const View& x, Dims shape) {
  if (const auto bytes = CheckedByteSize(x.dtype, shape); !bytes.ok()) b.Fail(bytes.status());
  return b.ok() && NumElements(shape) != 0;
}

// The one index, if it is a constant that lies in an axis of `size`.
std::optional<int64_t> KnownIndex(Builder& b, const View& indices, int64_t size) {
  if (indices.size() != 1) return std::nullopt;
  const absl::StatusOr<Tensor> known = b.Evaluate(indices);
  if (!known.ok()) return std::nullopt;
  int64_t index = 0;
  if (known->dtype == DType::kInt64) {
    std::memcpy(&index, known->data(), sizeof(index));
  } else {
    int32_t narrow = 0;
    std::memcpy(&narrow, known->data(), sizeof(narrow));
    index = narrow;
  }
  if (index < -size || index >= size) return std::nullopt;
  return FromStart(index, size);
}

// Assemble in row-major order, for a shape that is not empty.
View JoinParts(Builder& b, Dims shape, absl::Span<const Placed> parts) {
  const Shape strides = DenseStrides(shape);
  Join op;
  Views inputs;
  for (const Placed& part : parts) {
    if (part.view.size() == 0) continue;
    Join::Box& box = op.boxes.emplace_back();
    for (size_t i = 0; i < shape.size(); ++i) {
      box.corner += part.corner[i] * strides[i];
      if (part.view.shape[i] > 1 && part.view.strides[i] != 0) {
        box.flipped |= part.flipped & (1U << i);
      }
    }
    inputs.push_back(part.view);
  }
  if (inputs.size() == 1 && op.boxes[0].flipped == 0) return inputs[0];
  return b.Emit(std::move(op), std::move(inputs), parts[0].view.dtype, shape);
}

}  // namespace

View Assemble(Builder& b, Dims shape, absl::Span<const Placed> parts) {
  if (!HasWork(b, parts[0].view, shape)) return b.NewValue(parts[0].view.dtype, shape);
  const auto keeps = [](const Placed& part) { return KeepsChannelsLast(part.view); };
  if (std::ranges::none_of(parts, keeps) || std::ranges::any_of(parts, &Placed::flipped)) {
    return JoinParts(b, shape, parts);
  }
  const auto moved = [](Dims axes) { return Shape{axes[0], axes[2], axes[3], axes[1]}; };
  std::vector<Placed> turned;
  turned.reserve(parts.size());
  for (const Placed& part : parts)
    turned.push_back({ToChannelsLast(part.view), moved(part.corner)});
  return FromChannelsLast(JoinParts(b, moved(shape), turned));
}

View Concat(Builder& b, const Views& parts, int axis) {
  std::vector<Placed> placed;
  placed.reserve(parts.size());
  Shape corner(parts[0].rank());
  for (const View& part : parts) {
    placed.push_back({.view = part, .corner = corner});
    corner[axis] = AddSizes(b, corner[axis], part.shape[axis]);
  }
  Shape shape = parts[0].shape;
  shape[axis] = corner[axis];
  return Assemble(b, shape, placed);
}

View Pad(Builder& b, const View& x, Dims before, Dims after, const View& fill) {
  Shape shape = x.shape;
  for (int i = 0; i < x.rank(); ++i) {
    shape[i] = AddSizes(b, AddSizes(b, shape[i], before[i]), after[i]);
  }
  if (!HasWork(b, x, shape)) return b.NewValue(x.dtype, shape);
  if (x.size() == 0) return BroadcastTo(b, fill, shape);
  std::vector<Placed> parts = {{.view = x, .corner = Shape(before.begin(), before.end())}};
  // The margins of an axis span the axes after it, and only x's part of those before it.
  Shape sizes = shape;
  Shape corner(x.rank());
  for (int i = 0; i < x.rank(); ++i) {
    for (const auto& [start, size] :
         {std::pair(int64_t{0}, before[i]), std::pair(shape[i] - after[i], after[i])}) {
      corner[i] = start;
      sizes[i] = size;
      if (size != 0) parts.push_back({.view = BroadcastTo(b, fill, sizes), .corner = corner});
    }
    corner[i] = before[i];
    sizes[i] = x.shape[i];
  }
  return Assemble(b, shape, parts);
}

View Flip(Builder& b, const View& x, int axis) {
  return Assemble(b, x.shape, {{.view = x, .corner = Shape(x.rank()), .flipped = 1U << axis}});
}

View Take(Builder& b, const View& x, const View& indices, int axis) {
  Shape shape(x.shape.begin(), x.shape.begin() + axis);
  shape.insert(shape.end(), indices.shape.begin(), indices.shape.end());
  shape.insert(shape.end(), x.shape.begin() + axis + 1, x.shape.end());
  if (!HasWork(b, x, shape)) return b.NewValue(x.dtype, shape);
  // No index lies in an empty axis, so their check ends the run.
  if (x.size() == 0) return Full(b, x.dtype, shape, 0);
  if (const auto index = KnownIndex(b, indices, x.shape[axis])) {
    return Reshape(b, Select(x, axis, *index), shape);
  }
  return EmitGather(b, AroundAxis(b, x, axis), Dense(b, Reshape(b, indices, {1, -1, 1})), shape);
}

View TakeAlong(Builder& b, const View& x, const View& indices, int axis) {
  if (!HasWork(b, x, indices.shape)) return b.NewValue(x.dtype, indices.shape);
  if (x.size() == 0) return Full(b, x.dtype, indices.shape, 0);
  View reached = x;
  reached.shape = indices.shape;
  reached.shape[axis] = x.shape[axis];
  return EmitGather(b, AroundAxis(b, reached, axis), IndicesAroundAxis(b, indices, axis),
                    indices.shape);
}

View ScatterAlong(Builder& b, const View& x, const View& indices, const View& updates, int axis,
                  Combine combine) {
  if (!b.ok() || x.size() == 0 || updates.size() == 0) return x;
  for (int i = 0; i < x.rank(); ++i) {
    const int64_t reached = updates.shape[i];
    if (i == axis || reached == x.shape[i]) continue;
    const View changed =
        ScatterAlong(b, SliceView(x, i, 0, reached), indices, updates, axis, combine);
    return Concat(b, {changed, SliceView(x, i, reached, x.shape[i] - reached)}, i);
  }
  const View data = Dense(b, AroundAxis(b, x, axis));
  const View places = IndicesAroundAxis(b, indices, axis);
  const View values = Dense(b, AroundAxis(b, updates, axis));
  const View y = b.NewValue(x.dtype, data.shape);
  b.Emit({.primitive = Scatter{combine},
          .inputs = {data, places, values},
          .outputs = {y},
          .overwritable = 1U << Scatter::kData});
  return Reshape(b, y, x.shape);
}

View ScatterRows(Builder& b, const View& x, const View& ids, const View& updates, Combine combine) {
  View indices = ids;
  indices.shape.push_back(updates.shape[1]);
  indices.strides.push_back(0);
  return ScatterAlong(b, x, indices, updates, 0, combine);
}

Found FindTrue(Builder& b, const View& mask) {
  const View positions = b.NewValue(DType::kInt64, {mask.size()});
  if (!b.ok() || mask.size() == 0) return {b.AddInts({0}), positions};
  const View flat = Dense(b, Reshape(b, mask, {mask.size()}));
  const View count = b.NewValue(DType::kInt64, {1});
  b.Emit({.primitive = TruePositions{}, .inputs = {flat}, .outputs = {count, positions}});
  return {count, positions};
}

}  // namespace tensord
