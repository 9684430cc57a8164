// What the families of operators that only move elements share.
#ifndef TENSORD_KERNELS_OPS_MOVING_H_
#define TENSORD_KERNELS_OPS_MOVING_H_

#include <numeric>

#include "kernels/graph/lower/map.h"
#include "kernels/graph/lower/views.h"
#include "kernels/graph/registry.h"
#include "kernels/ops/checks.h"

namespace tensord {

// AddShapeOps and AddIndexingOps call these.
void AddPaddingOps(Registry& ops);
void AddRearrangingOps(Registry& ops);
void AddSelectionOps(Registry& ops);

// An int64 of rank 0. Unlike a Term's number, it is exact past 2^53.
inline View Int64(Builder& b, int64_t value) { return b.AddConstant(DType::kInt64, {}, &value); }

// An input that holds one element, as a view of rank 0.
inline absl::StatusOr<View> ScalarInput(const Args& args, std::string_view name) {
  View x = args.Input(name);
  if (x.size() != 1) {
    return Invalid(name, " has shape ", FormatDims(x.shape), ", but must hold one element");
  }
  x.shape.clear();
  x.strides.clear();
  return x;
}

// The setting "axes", resolved; without it, the first `count` axes of x.
inline absl::StatusOr<Shape> ListedAxes(const Args& args, const View& x, std::string_view tensor,
                                        size_t count) {
  if (args.Has("axes")) return ResolveAxes("axes", args.Ints("axes"), x, tensor);
  Shape axes(std::min(count, x.shape.size()));
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

// The product of two sizes, of which `what` names the result.
inline absl::StatusOr<int64_t> MultiplySizes(std::string_view what, int64_t first, int64_t second) {
  int64_t product = 0;
  if (!__builtin_mul_overflow(first, second, &product)) return product;
  return MakeError(absl::StatusCode::kInvalidArgument, "SIZE_OVERFLOW", "",
                   absl::StrCat(what, " would be ", first, " * ", second, ", which passes 2^63"));
}

// [rows, 1]: the column in which each row of a matrix meets the k-th diagonal above the main one.
inline View DiagonalColumns(Builder& b, int64_t rows, int64_t columns, int64_t k) {
  const View shift = Int64(b, std::clamp(k, -rows, columns));
  return Unsqueeze(b, Add(b, Iota(b, DType::kInt64, rows), shift), 1);
}

}  // namespace tensord

#endif  // TENSORD_KERNELS_OPS_MOVING_H_
