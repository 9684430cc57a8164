#include "kernels/graph/lower/views.h"

#include <algorithm>

#include "kernels/graph/primitives/copy.h"
#include "kernels/graph/strides.h"
#include "kernels/tensor/error.h"

namespace tensord {
namespace {

View WithDenseShape(View x, Dims shape) {
  x.strides = DenseStrides(shape);
  x.shape = Shape(shape.begin(), shape.end());
  return x;
}

View Failed(Builder& b, absl::Status status, DType dtype, size_t rank) {
  b.Fail(std::move(status));
  return b.NewValue(dtype, Shape(rank, 0));
}

}  // namespace

View Dense(Builder& b, const View& x) {
  if (x.dense()) return WithDenseShape(x, x.shape);
  return b.Emit(StridedCopy{}, {x}, x.dtype, x.shape, SaturatingMul(x.bytes(), 2));
}

View Reshape(Builder& b, const View& x, Dims shape) {
  Shape sizes(shape.begin(), shape.end());
  if (const auto rest = std::ranges::find(sizes, -1); rest != sizes.end()) {
    *rest = 1;
    const int64_t others = Product(sizes, 0, static_cast<int>(sizes.size()));
    *rest = others > 0 ? x.size() / others : 0;
  }
  const absl::Status valid = CheckedByteSize(x.dtype, sizes).status();
  if (!valid.ok()) return Failed(b, Within("the new shape", valid), x.dtype, sizes.size());
  if (NumElements(sizes) != x.size()) {
    return Failed(b,
                  Invalid("the ", x.size(), " elements of shape ", FormatDims(x.shape),
                          " do not make shape ", FormatDims(shape)),
                  x.dtype, sizes.size());
  }
  if (x.dense()) return WithDenseShape(x, sizes);
  std::optional<Shape> strides = StridesFor(x, sizes);
  if (!strides) return WithDenseShape(Dense(b, x), sizes);
  return {x.slot, x.dtype, std::move(sizes), *std::move(strides), x.offset};
}

View MergeAxes(Builder& b, const View& x, int begin, int end) {
  Shape shape(x.shape.begin(), x.shape.begin() + begin);
  shape.push_back(Product(x.shape, begin, end));
  shape.insert(shape.end(), x.shape.begin() + end, x.shape.end());
  return Reshape(b, x, shape);
}

View Permute(const View& x, Dims order) {
  View y = x;
  for (int axis = 0; axis < x.rank(); ++axis) {
    y.shape[axis] = x.shape[order[axis]];
    y.strides[axis] = x.strides[order[axis]];
  }
  return y;
}

View SwapAxes(View x, int first, int second) {
  std::swap(x.shape[first], x.shape[second]);
  std::swap(x.strides[first], x.strides[second]);
  return x;
}

View MoveAxis(View x, int from, int to) {
  for (const int step = from < to ? 1 : -1; from != to; from += step) {
    x = SwapAxes(std::move(x), from, from + step);
  }
  return x;
}

View SliceView(View x, int axis, int64_t start, int64_t size, int64_t step) {
  // After a failure an axis may be empty that the caller takes for longer.
  x.shape[axis] = x.shape[axis] == 0 ? 0 : size;
  if (x.size() == 0) return x;
  x.offset += start * x.strides[axis];
  if (size > 1) x.strides[axis] *= step;
  return x;
}

View Select(const View& x, int axis, int64_t position) {
  View y = SliceView(x, axis, position, 1);
  y.shape.erase(y.shape.begin() + axis);
  y.strides.erase(y.strides.begin() + axis);
  // Only after a failure can the empty axis be the one that goes.
  if (x.shape[axis] == 0) std::ranges::fill(y.shape, 0);
  return y;
}

View Unsqueeze(Builder& b, View x, int axis) {
  x.shape.insert(x.shape.begin() + axis, 1);
  x.strides.insert(x.strides.begin() + axis, 0);
  if (x.rank() > kMaxRank) return b.NewValue(x.dtype, x.shape);
  return x.dense() ? WithDenseShape(x, x.shape) : x;
}

std::optional<Shape> BroadcastShapes(Dims first, Dims second) {
  if (first.size() < second.size()) std::swap(first, second);
  Shape shape(first.begin(), first.end());
  int64_t* size = shape.data() + (first.size() - second.size());
  for (const int64_t other : second) {
    if (*size == 1) *size = other;
    if (*size++ != other && other != 1) return std::nullopt;
  }
  return shape;
}

View BroadcastTo(Builder& b, const View& x, Dims shape) {
  const absl::Status valid = CheckedByteSize(x.dtype, shape).status();
  if (!valid.ok()) return Failed(b, Within("the result", valid), x.dtype, shape.size());
  View y{x.slot, x.dtype, Shape(shape.begin(), shape.end()), Shape(shape.size(), 0), x.offset};
  if (BroadcastShapes(x.shape, shape) != y.shape) {
    return Failed(
        b, Invalid("shape ", FormatDims(x.shape), " does not broadcast to ", FormatDims(shape)),
        x.dtype, shape.size());
  }
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.shape[axis] != 1) y.strides[y.rank() - x.rank() + axis] = x.strides[axis];
  }
  return y.dense() ? WithDenseShape(y, shape) : y;
}

int64_t Product(Dims shape, int begin, int end) {
  size_t product = 1;
  for (int axis = begin; axis < end; ++axis) product = SaturatingMul(product, shape[axis]);
  return static_cast<int64_t>(std::min<size_t>(product, INT64_MAX));
}

}  // namespace tensord
