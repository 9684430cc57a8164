// Operators that only rearrange. They give views, and have no kernels of their own.
#include <bitset>
#include <utility>

#include "kernels/ops/checks.h"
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
}

}  // namespace tensord
