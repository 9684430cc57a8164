// Operators that keep what a mask chooses, so that the size of the result depends on the data.
#include "kernels/graph/lower/movement.h"
#include "kernels/ops/moving.h"

namespace tensord {
namespace {

Views MeasureTrue(Builder& b, const View& mask) {
  Found found = FindTrue(b, mask);
  return {std::move(found.count), std::move(found.positions)};
}

// The flat positions that MeasureTrue found.
View Chosen(const Args& args) { return SliceView(args.Carried(0), 0, 0, args.Measured()[0]); }

absl::StatusOr<Views> MeasureCompress(Builder& b, const Args& args) {
  const View& x = args.Input("input");
  const View& condition = args.Input("condition");
  int64_t size = x.size();
  if (args.Has("axis")) {
    TD_ASSIGN_OR_RETURN(const int axis, ResolveAxis("axis", args.Int("axis"), x, "input"));
    size = x.shape[axis];
  }
  if (condition.rank() != 1 || condition.size() > size) {
    return Invalid("condition has shape ", FormatDims(condition.shape),
                   ", but must be flat, with at most ", size, " entries for input ",
                   FormatDims(x.shape));
  }
  return MeasureTrue(b, condition);
}

absl::StatusOr<Views> Compress(Builder& b, const Args& args) {
  const View& x = args.Input("input");
  if (!args.Has("axis")) return Views{Take(b, Reshape(b, x, {x.size()}), Chosen(args), 0)};
  TD_ASSIGN_OR_RETURN(const int axis, ResolveAxis("axis", args.Int("axis"), x, "input"));
  return Views{Take(b, x, Chosen(args), axis)};
}

absl::StatusOr<Views> MeasureNonZero(Builder& b, const Args& args) {
  return MeasureTrue(b, Cast(b, args.Input("x"), DType::kBool));
}

absl::StatusOr<Views> NonZero(Builder& b, const Args& args) {
  const View& x = args.Input("x");
  View rest = Unsqueeze(b, Chosen(args), 0);
  if (x.rank() == 0 || rest.size() == 0) {
    return Views{b.NewValue(DType::kInt64, {x.rank(), rest.size()})};
  }
  Views coordinates(x.rank());
  for (int axis = x.rank() - 1; axis > 0; --axis) {
    const View size = Int64(b, x.shape[axis]);
    const View outer = Div(b, rest, size);
    coordinates[axis] = Sub(b, rest, Mul(b, outer, size));
    rest = outer;
  }
  coordinates[0] = rest;
  return Views{Concat(b, coordinates, 0)};
}

}  // namespace

void AddSelectionOps(Registry& ops) {
  ops.Add("compress", "Keeps the positions along an axis at which condition is true.", Compress)
      .Input("input", kAnyType, "The tensor.")
      .AlsoCalled({"x"})
      .Input("condition", {DType::kBool}, "A flat list. Positions past its end are dropped.")
      .Attr("axis", Kind::kInt,
            "A negative one counts from the end. Without one, input is flattened.")
      .SizedBy({.lowering = MeasureCompress, .carried = 1})
      .Example(R"({"inputs": [{"values": [1, 2, 3]}, {"values": [true, false, true]}]})");

  ops.Add("non_zero",
          "Where x is not zero, in row-major order: int64 [rank, count], a row for each axis.",
          NonZero)
      .Input("x", kAnyType, "The tensor. NaN is not zero.")
      .SizedBy({.lowering = MeasureNonZero, .carried = 1})
      .Example(R"({"inputs": [{"values": [[1, 0], [0, 1]]}]})");
}

}  // namespace tensord
