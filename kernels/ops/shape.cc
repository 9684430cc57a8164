// Operators that only rearrange. They give views, and have no kernels of their own.
#include <algorithm>
#include <bitset>
#include <numeric>
#include <utility>

#include "kernels/ops/checks.h"
#include "kernels/ops/moving.h"
#include "kernels/ops/ops.h"

namespace tensord {
namespace {

absl::StatusOr<Views> Identity(Builder& /*b*/, const Args& args) { return Views{args.Input("x")}; }

absl::StatusOr<Views> Squeeze(Builder& /*b*/, const Args& args) {
  const View& x = args.Input("x");
  const Dims axes = args.Has("axes") ? args.Ints("axes") : Dims();
  std::bitset<kMaxRank> listed;
  for (size_t i = 0; i < axes.size(); ++i) {
    const std::string what = absl::StrCat("axes[", i, "]");
    TD_ASSIGN_OR_RETURN(const int axis, ResolveAxis(what, axes[i], x));
    if (x.shape[axis] != 1) {
      return Invalid(what, " is ", axes[i], ", but that axis of x ", FormatDims(x.shape),
                     " has size ", x.shape[axis], "; only an axis of size 1 can be dropped");
    }
    listed.set(axis);
  }
  View y{.slot = x.slot, .dtype = x.dtype, .offset = x.offset};
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axes.empty() ? x.shape[axis] == 1 : listed[axis]) continue;
    y.shape.push_back(x.shape[axis]);
    y.strides.push_back(x.strides[axis]);
  }
  return Views{y};
}

absl::StatusOr<Shape> ListedSizes(const Args& args, int64_t total) {
  const Dims listed = args.Ints("split");
  if (listed.empty()) return Invalid("split is empty, but must list at least one size");
  TD_RETURN_IF_ERROR(args.CheckResultCount(std::ssize(listed)));
  Shape sizes(listed.begin(), listed.end());
  int64_t* rest = nullptr;
  size_t sum = 0;
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] == -1 && rest == nullptr) {
      rest = &sizes[i];
    } else if (sizes[i] < 0) {
      return Invalid("split[", i, "] is ", sizes[i], ", but sizes must be 0 or more, with at most ",
                     "one -1 for the rest");
    } else {
      sum = SaturatingAdd(sum, sizes[i]);
    }
  }
  if (std::cmp_greater(sum, total) || (rest == nullptr && std::cmp_less(sum, total))) {
    return Invalid("the sizes in split ", FormatDims(listed), " add up to ",
                   sum == SIZE_MAX ? "more than 2^64" : absl::StrCat(sum),
                   ", but the axis has size ", total);
  }
  if (rest != nullptr) *rest = total - static_cast<int64_t>(sum);
  return sizes;
}

// With `uneven`, the last part may be smaller.
absl::StatusOr<Shape> CountedSizes(const Args& args, std::string_view what, int64_t count,
                                   int64_t total, bool uneven) {
  if (count < 1) return Invalid(what, " is ", count, ", but must be 1 or more");
  if (!uneven && total % count != 0) {
    return Invalid(what, " is ", count, ", which does not divide the axis of size ", total,
                   "; num_outputs allows a smaller last part");
  }
  const int64_t size = total / count + (total % count != 0 ? 1 : 0);
  if (size != 0 && count - 1 > total / size) {
    return Invalid(what, " is ", count, ", but an axis of size ", total, " does not hold ",
                   count - 1, " parts of ", size, " before the last; list the sizes in split");
  }
  TD_RETURN_IF_ERROR(args.CheckResultCount(count));
  Shape sizes(count, size);
  sizes.back() = total - size * (count - 1);
  return sizes;
}

absl::StatusOr<Shape> PartSizes(const Args& args, int64_t total) {
  const int given = args.Has("split") + args.Has("num_splits") + args.Has("num_outputs");
  if (given > 1 || (given == 0 && args.named_results() == 0)) {
    return Invalid("exactly one of split, num_splits and num_outputs is needed, but ", given,
                   " were given");
  }
  if (args.Has("split")) return ListedSizes(args, total);
  for (const std::string_view name : {"num_splits", "num_outputs"}) {
    if (!args.Has(name)) continue;
    return CountedSizes(args, name, args.Int(name), total, /*uneven=*/name == "num_outputs");
  }
  return CountedSizes(args, "the number of outputs", args.named_results(), total, /*uneven=*/false);
}

absl::StatusOr<Views> Split(Builder& /*b*/, const Args& args) {
  const View& x = args.Input("x");
  TD_ASSIGN_OR_RETURN(const int axis, ResolveAxis("axis", args.Int("axis"), x));
  TD_ASSIGN_OR_RETURN(const Shape sizes, PartSizes(args, x.shape[axis]));
  Views parts;
  parts.reserve(sizes.size());
  int64_t start = 0;
  for (const int64_t size : sizes) {
    parts.push_back(SliceView(x, axis, start, size));
    start += size;
  }
  return parts;
}

absl::StatusOr<Views> ShapeOf(Builder& b, const Args& args) {
  const Dims shape = args.Input("data").shape;
  const int64_t rank = std::ssize(shape);
  const auto resolve = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t start = resolve(args.Int("start"));
  const int64_t end = args.Has("end") ? resolve(args.Int("end")) : rank;
  return Views{b.AddInts(shape.subspan(start, std::max<int64_t>(0, end - start)))};
}

absl::StatusOr<Views> CountElements(Builder& b, const Args& args) {
  return Views{Int64(b, args.Input("data").size())};
}

absl::StatusOr<Views> LowerReshape(Builder& b, const Args& args) {
  const View& x = args.Input("data");
  const Dims wanted = args.Ints("shape");
  Shape shape(wanted.begin(), wanted.end());
  int64_t* rest = nullptr;
  // Both leave out the axes that are kept, so that -1 has an answer even if one of those is empty.
  Shape available = x.shape;
  size_t taken = 1;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == -1 && rest == nullptr) {
      rest = &shape[i];
    } else if (shape[i] < 0) {
      return Invalid("shape[", i, "] is ", shape[i], ", but sizes must be 0 or more, with at most ",
                     "one -1 for the rest");
    } else if (shape[i] != 0 || args.Bool("allowzero")) {
      taken = SaturatingMul(taken, shape[i]);
    } else if (i < x.shape.size()) {
      shape[i] = std::exchange(available[i], 1);
    } else {
      return Invalid("shape[", i, "] is 0, which keeps that size of data, but data ",
                     FormatDims(x.shape), " has no such axis; allowzero makes it a size of 0");
    }
  }
  if (rest != nullptr) {
    if (taken == 0) return Invalid("with allowzero, shape cannot hold both 0 and -1");
    *rest = static_cast<int64_t>(static_cast<size_t>(Product(available, 0, x.rank())) / taken);
  }
  TD_RETURN_IF_ERROR(CheckedByteSize(x.dtype, shape).status());
  if (NumElements(shape) != x.size()) {
    return Invalid("data ", FormatDims(x.shape), " has ", x.size(),
                   " elements, which do not fill the shape ", FormatDims(wanted));
  }
  return Views{Reshape(b, x, shape)};
}

absl::StatusOr<Views> Flatten(Builder& b, const Args& args) {
  const View& x = args.Input("input");
  const int64_t axis = args.Int("axis");
  if (axis < -x.rank() || axis > x.rank()) {
    return Invalid("axis is ", axis, ", but input has ", x.rank(), " axes (valid: ", -x.rank(),
                   " to ", x.rank(), ")");
  }
  const int cut = static_cast<int>(axis < 0 ? axis + x.rank() : axis);
  const Shape shape = {Product(x.shape, 0, cut), Product(x.shape, cut, x.rank())};
  if (std::max(shape[0], shape[1]) == INT64_MAX) {
    return Invalid("a size of input ", FormatDims(x.shape), " flattened at axis ", axis,
                   " would pass 2^63");
  }
  return Views{Reshape(b, x, shape)};
}

absl::StatusOr<Views> LowerUnsqueeze(Builder& b, const Args& args) {
  View y = args.Input("data");
  const Dims listed = args.Ints("axes");
  const size_t rank = y.shape.size() + listed.size();
  if (rank > kMaxRank) {
    return Invalid("the result would have ", rank, " axes, but at most ", kMaxRank, " are allowed");
  }
  const View result = {.shape = Shape(rank, 1)};
  TD_ASSIGN_OR_RETURN(Shape axes, ResolveAxes("axes", listed, result, "the result"));
  std::ranges::sort(axes);
  for (const int64_t axis : axes) y = Unsqueeze(b, std::move(y), static_cast<int>(axis));
  return Views{y};
}

absl::StatusOr<Views> Transpose(Builder& /*b*/, const Args& args) {
  const View& x = args.Input("data");
  Shape order(x.rank());
  std::iota(order.rbegin(), order.rend(), 0);
  if (args.Has("perm")) {
    TD_ASSIGN_OR_RETURN(order, ResolveAxes("perm", args.Ints("perm"), x, "data"));
  }
  if (order.size() != x.shape.size()) {
    return Invalid("perm lists ", order.size(), " axes, but must list each of the ", x.rank(),
                   " of data ", FormatDims(x.shape));
  }
  return Views{Permute(x, order)};
}

absl::StatusOr<Views> Expand(Builder& b, const Args& args) {
  const View& x = args.Input("input");
  const Dims wanted = args.Ints("shape");
  if (std::ranges::any_of(wanted, [](int64_t size) { return size < 0; })) {
    return Invalid("shape ", FormatDims(wanted), " has a negative size; 1 keeps a size of input");
  }
  const std::optional<Shape> shape = BroadcastShapes(x.shape, wanted);
  if (!shape) {
    return Invalid("input ", FormatDims(x.shape), " does not broadcast with shape ",
                   FormatDims(wanted), "; from the last axis on, sizes must be equal or 1");
  }
  return Views{BroadcastTo(b, x, *shape)};
}

}  // namespace

void AddShapeOps(Registry& ops) {
  ops.Add("identity", "Gives x as it is: a way to read, copy or rename a resident tensor.",
          Identity)
      .Input("x", kAnyType, "The tensor.")
      .AlsoCalled({"data", "input"})
      .Example(R"({"inputs": [{"values": [1, 2, 3]}]})");

  ops.Add("squeeze", "Drops axes of size 1.", Squeeze)
      .Input("x", kAnyType, "The tensor.")
      .AlsoCalled({"data", "input"})
      .Attr("axes", Kind::kInts,
            "The axes to drop; negative ones count from the end. With none, all of size 1.")
      .Example(R"({"inputs": [{"values": [[[1], [2], [3]]]}], "attrs": {"axes": [-1]}})");

  ops.Add("split",
          "Cuts x into parts along an axis. Takes one of split, num_splits and num_outputs; a node "
          "with none of them gives one equal part for each output that it names.",
          Split)
      .Input("x", kAnyType, "The tensor.")
      .AlsoCalled({"data", "input"})
      .Attr("split", Kind::kInts, "The size of each part. May hold zeros, and one -1 for the rest.")
      .Attr("axis", Kind::kInt, 0.0, "The axis to cut; a negative one counts from the end.")
      .Attr("num_splits", Kind::kInt, "This many parts of equal size.")
      .Attr("num_outputs", Kind::kInt, "This many parts, of which the last may be smaller.")
      .Variadic()
      .Example(R"({"inputs": [{"values": [[1, 2, 3, 4], [5, 6, 7, 8]]}],
                   "attrs": {"axis": 1, "num_splits": 2}})");

  ops.Add("shape", "The sizes of data's axes, as a flat int64 list.", ShapeOf)
      .Input("data", kAnyType, "The tensor; its elements are not read.")
      .AlsoCalled({"x"})
      .ShapeOnly()
      .Attr("start", Kind::kInt, 0.0, "The first axis to list; a negative one counts from the end.")
      .Attr("end", Kind::kInt, "The axis to stop before. Both are clamped to the axes there are.")
      .Example(R"({"inputs": [{"values": [[1, 2, 3], [4, 5, 6]]}]})");

  ops.Add("size", "The number of data's elements, as an int64 scalar.", CountElements)
      .Input("data", kAnyType, "The tensor; its elements are not read.")
      .AlsoCalled({"x"})
      .ShapeOnly()
      .Example(R"({"inputs": [{"values": [[1, 2, 3], [4, 5, 6]]}]})");

  ops.Add("reshape", "The same elements, in row-major order, in another shape.", LowerReshape)
      .Input("data", kAnyType, "The tensor.")
      .AlsoCalled({"x"})
      .Attr("shape", Kind::kInts, "The new sizes. One may be -1, for the rest; 0 keeps data's.")
      .Required()
      .Attr("allowzero", Kind::kBool, false, "Whether a 0 in shape is a size of 0 instead.")
      .Example(R"({"inputs": [{"values": [1, 2, 3, 4, 5, 6]}], "attrs": {"shape": [2, -1]}})");

  ops.Add("flatten", "A matrix whose rows are the axes before axis, and whose columns the rest.",
          Flatten)
      .Input("input", kAnyType, "The tensor.")
      .AlsoCalled({"x"})
      .Attr("axis", Kind::kInt, 1.0, "From 0 to the rank; a negative one counts from the end.")
      .Example(R"({"inputs": [{"values": [[[1, 2], [3, 4]], [[5, 6], [7, 8]]]}]})");

  ops.Add("unsqueeze", "Inserts axes of size 1.", LowerUnsqueeze)
      .Input("data", kAnyType, "The tensor.")
      .AlsoCalled({"x"})
      .Attr("axes", Kind::kInts, "Their places in the result; negative ones count from its end.")
      .Required()
      .Example(R"({"inputs": [{"values": [1, 2, 3]}], "attrs": {"axes": [0, -1]}})");

  ops.Add("transpose", "Reorders the axes.", Transpose)
      .Input("data", kAnyType, "The tensor.")
      .AlsoCalled({"x"})
      .Attr("perm", Kind::kInts, "Axis i of the result is axis perm[i]. By default, the reverse.")
      .Example(R"({"inputs": [{"values": [[1, 2, 3], [4, 5, 6]]}]})");

  ops.Add("expand", "Broadcasts input against a shape, by NumPy's rule.", Expand)
      .Input("input", kAnyType, "The tensor.")
      .AlsoCalled({"x"})
      .Attr("shape", Kind::kInts, "The sizes to reach; a 1 keeps input's.")
      .Required()
      .Example(R"({"inputs": [{"values": [[1], [2]]}], "attrs": {"shape": [1, 3]}})");

  AddRearrangingOps(ops);
  AddPaddingOps(ops);
}

}  // namespace tensord
