#include "kernels/graph/lower/matmul.h"

#include <algorithm>
#include <utility>

#include "kernels/graph/lower/map.h"
#include "kernels/graph/lower/views.h"
#include "kernels/graph/primitives/contraction.h"
#include "kernels/tensor/error.h"

namespace tensord {
namespace {

// Gives the last two axes strides that BLAS takes, by a copy if need be.
View AsMatrices(Builder& b, View x) {
  const int row = x.rank() - 2;
  const int column = x.rank() - 1;
  for (const auto& [outer, inner] : {std::pair(row, column), std::pair(column, row)}) {
    if (x.shape[inner] != 1 && x.strides[inner] != 1) continue;
    if (x.shape[outer] != 1 && x.strides[outer] < x.shape[inner]) continue;
    x.strides[inner] = 1;
    if (x.shape[outer] == 1) x.strides[outer] = x.shape[inner];
    return x;
  }
  // Matrices that only repeat are copied once.
  const Shape shape = x.shape;
  for (int axis = 0; axis < row; ++axis) {
    if (x.strides[axis] == 0) x.shape[axis] = 1;
  }
  x = Dense(b, x);
  x.strides = DenseStrides(x.shape);
  return BroadcastTo(b, x, shape);
}

// It is no coarser than either half float.
bool AllowsTf32(const Builder& b) { return b.options().precision != Precision::kFloat32; }

Shape Joined(Dims batch, int64_t rows, int64_t columns) {
  Shape shape(batch.begin(), batch.end());
  shape.insert(shape.end(), {rows, columns});
  return shape;
}

// Makes one axis of `axis` and the next, which has size 1 or whose elements follow on evenly.
void MergeWithNext(View& x, int axis) {
  if (x.shape[axis + 1] != 1) x.strides[axis] = x.strides[axis + 1];
  x.shape[axis] *= x.shape[axis + 1];
  x.shape.erase(x.shape.begin() + axis + 1);
  x.strides.erase(x.strides.begin() + axis + 1);
}

bool MergesWithNext(const View& x, int axis) {
  return x.shape[axis] == 1 || x.shape[axis + 1] == 1 ||
         x.strides[axis] == x.strides[axis + 1] * x.shape[axis + 1];
}

// Merges batch axes with each other and, where all matrices share their y, with the rows.
void MergeBatches(Views& operands) {
  View& x = operands[0];
  View& y = operands[1];
  for (int axis = x.rank() - 4; axis >= 0; --axis) {
    if (std::ranges::all_of(operands, [&](const View& v) { return MergesWithNext(v, axis); })) {
      for (View& operand : operands) MergeWithNext(operand, axis);
    }
  }
  const int last = x.rank() - 3;
  if (last < 0 || (y.shape[last] != 1 && y.strides[last] != 0)) return;
  if (!MergesWithNext(x, last) || (operands.size() > 2 && !MergesWithNext(operands[2], last))) {
    return;
  }
  y = Select(y, last, 0);
  MergeWithNext(x, last);
  if (operands.size() > 2) MergeWithNext(operands[2], last);
}

// Each element of the result is a sum of `terms` products.
View EmitSums(Builder& b, Primitive primitive, Views inputs, Dims shape, int64_t terms) {
  View out = b.NewValue(inputs[0].dtype, shape);
  if (!b.ok()) return out;
  Step step = {.primitive = std::move(primitive), .inputs = std::move(inputs), .outputs = {out}};
  step.work_bytes = ContractionWork(step, SaturatingMul(out.size(), terms));
  b.Emit(std::move(step));
  return out;
}

View EmitConvolution(Builder& b, const View& x, const View& w, const Window& window, int64_t groups,
                     const std::optional<View>& bias, bool transposed) {
  Shape shape = {x.shape[0], transposed ? w.shape[1] * groups : w.shape[0]};
  shape.insert(shape.end(), window.output.begin(), window.output.end());
  View zeros = Full(b, x.dtype, shape, 0);
  if (!b.ok() || zeros.size() == 0) return zeros;
  if (x.size() == 0 || w.size() == 0) {
    if (!bias) return zeros;
    View spread = *bias;
    while (b.ok() && spread.rank() < x.rank() - 1) spread = Unsqueeze(b, spread, spread.rank());
    return BroadcastTo(b, spread, shape);
  }
  Views inputs = {Dense(b, x), Dense(b, w)};
  if (bias) inputs.push_back(Dense(b, *bias));
  Convolution op = {.strides = {window.strides.begin(), window.strides.end()},
                    .dilations = {window.dilations.begin(), window.dilations.end()},
                    .pads = {window.pads_before.begin(), window.pads_before.end()},
                    .groups = groups,
                    .transposed = transposed,
                    .allow_tf32 = AllowsTf32(b)};
  return EmitSums(b, std::move(op), std::move(inputs), shape, w.size() / shape[1]);
}

}  // namespace

size_t ContractionWork(const Step& step, size_t multiply_adds) {
  size_t bytes = multiply_adds / 2;
  for (const View& input : step.inputs) bytes = SaturatingAdd(bytes, input.bytes());
  // Small enough that the steps of a binding add up without wrapping.
  return std::min(SaturatingAdd(bytes, step.outputs[0].bytes()), size_t{1} << 44);
}

View MatMul(Builder& b, const View& x, const View& y) {
  if (kProductTypes.contains(x.dtype)) return ScaledMatMul(b, x, y, 1, std::nullopt);
  // The low bits of a sum of products depend only on the low bits of its terms.
  const DType wide = SizeOf(x.dtype) == 8 ? DType::kInt64 : DType::kInt32;
  const View first = Cast(b, x, wide);
  return Cast(b, ScaledMatMul(b, first, Cast(b, y, wide), 1, std::nullopt), x.dtype);
}

View ScaledMatMul(Builder& b, const View& x, const View& y, double alpha,
                  const std::optional<View>& addend) {
  const int64_t m = x.shape[x.rank() - 2];
  const int64_t k = x.shape.back();
  const int64_t n = y.shape.back();
  const std::optional<Shape> batch =
      BroadcastShapes(Dims(x.shape).first(x.rank() - 2), Dims(y.shape).first(y.rank() - 2));
  if (!batch || y.shape[y.rank() - 2] != k || x.dtype != y.dtype) {
    b.Fail(Invalid("cannot multiply ", x.dtype, " ", FormatDims(x.shape), " by ", y.dtype, " ",
                   FormatDims(y.shape)));
    return b.NewValue(x.dtype, Shape(std::max(x.rank(), y.rank()), 0));
  }
  const Shape shape = Joined(*batch, m, n);
  View start = addend ? BroadcastTo(b, *addend, shape) : Full(b, x.dtype, shape, 0);
  if (!b.ok() || start.size() == 0 || k == 0) return start;

  Views operands = {BroadcastTo(b, x, Joined(*batch, m, k)),
                    BroadcastTo(b, y, Joined(*batch, k, n))};
  if (!b.ok()) return start;
  if (addend) operands.push_back(start);
  MergeBatches(operands);
  operands[0] = AsMatrices(b, operands[0]);
  operands[1] = AsMatrices(b, operands[1]);
  Shape merged = operands[0].shape;
  merged.back() = n;
  const View out = EmitSums(b, MatrixProduct{.alpha = alpha, .allow_tf32 = AllowsTf32(b)},
                            std::move(operands), merged, k);
  return b.ok() ? Reshape(b, out, shape) : start;
}

View GroupedMatMul(Builder& b, const View& x, const View& w, const View& ids) {
  const Shape shape = {x.shape[0], ids.shape[1], w.shape[2]};
  if (x.size() == 0 || w.size() == 0 || ids.size() == 0) return Full(b, x.dtype, shape, 0);
  return EmitSums(b, GroupedProduct{},
                  {Dense(b, x), AsMatrices(b, w), Dense(b, Cast(b, ids, DType::kInt64))}, shape,
                  x.shape[1]);
}

View Convolve(Builder& b, const View& x, const View& w, const Window& window, int64_t groups,
              const std::optional<View>& bias) {
  return EmitConvolution(b, x, w, window, groups, bias, /*transposed=*/false);
}

View ConvolveTransposed(Builder& b, const View& x, const View& w, const Window& window,
                        int64_t groups, const std::optional<View>& bias) {
  return EmitConvolution(b, x, w, window, groups, bias, /*transposed=*/true);
}

}  // namespace tensord
