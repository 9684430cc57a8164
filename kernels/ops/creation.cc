// Operators that make a tensor out of a few numbers.
#include <cmath>
#include <vector>

#include "kernels/graph/lower/movement.h"
#include "kernels/ops/moving.h"
#include "kernels/ops/ops.h"

namespace tensord {
namespace {

absl::StatusOr<Views> LowerConstant(Builder& b, const Args& args) {
  int given = 0;
  for (const Parameter& parameter : args.schema().parameters()) given += args.Has(parameter.name);
  if (given != 1) {
    return Invalid("exactly one of ", args.schema().ParameterNames(), " is needed, but ", given,
                   " were given");
  }
  if (args.Has("value")) return Views{args.Input("value")};
  if (args.Has("value_int")) return Views{Int64(b, args.Int("value_int"))};
  if (args.Has("value_ints")) return Views{b.AddInts(args.Ints("value_ints"))};
  if (args.Has("value_float"))
    return Views{b.AddScalar(DType::kFloat32, args.Float("value_float"))};
  std::vector<float> floats;
  for (const double value : args.Floats("value_floats")) {
    floats.push_back(ConvertElement<float>(value));
  }
  return Views{b.AddConstant(DType::kFloat32, {std::ssize(floats)}, floats.data())};
}

absl::StatusOr<Views> ConstantOfShape(Builder& b, const Args& args) {
  TD_ASSIGN_OR_RETURN(const View value, args.Has("value") ? ScalarInput(args, "value")
                                                          : b.AddScalar(DType::kFloat32, 0));
  TD_RETURN_IF_ERROR(CheckedByteSize(value.dtype, args.Ints("input")).status());
  return Views{BroadcastTo(b, value, args.Ints("input"))};
}

absl::StatusOr<Views> EyeLike(Builder& b, const Args& args) {
  const View& x = args.Input("input");
  if (x.rank() != 2) {
    return Invalid("input has shape ", FormatDims(x.shape), ", but must be [rows, columns]");
  }
  const DType dtype = args.Has("dtype") ? args.Type("dtype") : x.dtype;
  if (x.size() == 0) return Views{b.NewValue(dtype, x.shape)};
  const View diagonal = DiagonalColumns(b, x.shape[0], x.shape[1], args.Int("k"));
  return Views{Cast(b, Equal(b, diagonal, Iota(b, DType::kInt64, x.shape[1])), dtype)};
}

// The operands of range, each of shape [1], in the dtype that it computes in.
struct Bounds {
  View start;
  View limit;
  View delta;
};

absl::StatusOr<Bounds> ReadBounds(Builder& b, const Args& args) {
  DType dtype = args.Input("start").dtype;
  if (!kFloatTypes.contains(dtype)) {
    dtype = DType::kInt64;
  } else if (SizeOf(dtype) == 2) {
    const bool wide = args.Has("stash_type") && args.Type("stash_type") == DType::kFloat64;
    dtype = wide ? DType::kFloat64 : DType::kFloat32;
  }
  Views values;
  for (const std::string_view name : {"start", "limit", "delta"}) {
    TD_ASSIGN_OR_RETURN(const View value, ScalarInput(args, name));
    values.push_back(Cast(b, Unsqueeze(b, value, 0), dtype));
  }
  return Bounds{values[0], values[1], values[2]};
}

// Integers go to the host as they are, where their difference cannot overflow. Floats are counted
// here, and go with whether that made sense.
absl::StatusOr<Views> MeasureRange(Builder& b, const Args& args) {
  TD_ASSIGN_OR_RETURN(const Bounds bounds, ReadBounds(b, args));
  const auto& [start, limit, delta] = bounds;
  if (start.dtype == DType::kInt64) return Views{Concat(b, {start, limit, delta}, 0)};
  const View count = Apply(b, MapOp::kCeil, {Div(b, Sub(b, limit, start), delta)});
  const View undefined = Or(b, Equal(b, delta, 0.0), Apply(b, MapOp::kIsNan, {count}));
  return Views{Concat(b, {Cast(b, count, DType::kInt64), Cast(b, undefined, DType::kInt64)}, 0)};
}

absl::StatusOr<int64_t> RangeCount(Dims measured, bool of_integers) {
  if (!of_integers) {
    if (measured[1] == 0) return std::max<int64_t>(measured[0], 0);
    return Invalid("delta must not be 0, and (limit - start) / delta must not be NaN");
  }
  if (measured[2] == 0) return Invalid("delta is 0, but must be positive or negative");
  const int sign = measured[2] > 0 ? 1 : -1;
  const __int128_t distance = (__int128_t{measured[1]} - measured[0]) * sign;
  if (distance <= 0) return 0;
  const __int128_t count = (distance - 1) / (__int128_t{measured[2]} * sign) + 1;
  return count > INT64_MAX ? INT64_MAX : static_cast<int64_t>(count);
}

absl::StatusOr<Views> Range(Builder& b, const Args& args) {
  TD_ASSIGN_OR_RETURN(const Bounds bounds, ReadBounds(b, args));
  DType dtype = bounds.start.dtype;
  TD_ASSIGN_OR_RETURN(const int64_t count, RangeCount(args.Measured(), dtype == DType::kInt64));
  // Past this, float32 cannot count.
  if (dtype == DType::kFloat32 && count > (1 << 24)) dtype = DType::kFloat64;
  const View steps = Mul(b, Iota(b, dtype, count), Cast(b, bounds.delta, dtype));
  return Views{Cast(b, Add(b, Cast(b, bounds.start, dtype), steps), args.Input("start").dtype)};
}

absl::StatusOr<Views> OneHot(Builder& b, const Args& args) {
  const View& indices = args.Input("indices");
  const View& values = args.Input("values");
  if (values.shape != Shape{2}) {
    return Invalid("values has shape ", FormatDims(values.shape),
                   ", but must be [2]: off, then on");
  }
  if (!(args.Float("depth") >= 0 && args.Float("depth") <= 0x1p53)) {
    return Invalid("depth is ", args.Float("depth"), ", but must be from 0 to 2^53");
  }
  const auto depth = static_cast<int64_t>(args.Float("depth"));
  const View result = {.shape = Shape(indices.rank() + 1, 1)};
  TD_ASSIGN_OR_RETURN(const int axis, ResolveAxis("axis", args.Int("axis"), result, "the result"));
  Shape shape = indices.shape;
  shape.insert(shape.begin() + axis, depth);
  TD_RETURN_IF_ERROR(CheckedByteSize(values.dtype, shape).status());
  if (NumElements(shape) == 0) return Views{b.NewValue(values.dtype, shape)};

  View chosen = Cast(b, indices, DType::kInt64);
  if (!kUnsignedTypes.contains(indices.dtype)) {
    chosen = Where(b, Less(b, chosen, 0.0), Add(b, chosen, Int64(b, depth)), chosen);
  }
  Shape along = result.shape;
  along[axis] = depth;
  const View hot =
      Equal(b, Unsqueeze(b, chosen, axis), Reshape(b, Iota(b, DType::kInt64, depth), along));
  return Views{Where(b, hot, Select(values, 0, 1), Select(values, 0, 0))};
}

}  // namespace

void AddCreationOps(Registry& ops) {
  ops.Add("constant", "Gives the one value that it is given.", LowerConstant)
      .Input("value", kAnyType, "Any tensor.")
      .AlsoCalled({"x"})
      .Optional()
      .Attr("value_float", Kind::kFloat, "A float32 scalar.")
      .Attr("value_floats", Kind::kFloats, "A flat float32 list.")
      .Attr("value_int", Kind::kInt, "An int64 scalar.")
      .Attr("value_ints", Kind::kInts, "A flat int64 list.")
      .Example(R"({"inputs": [{"values": [1, 2, 3]}]})");

  ops.Add("constant_of_shape", "A tensor filled with one value.", ConstantOfShape)
      .Attr("input", Kind::kInts, "The result's shape.")
      .AlsoCalled({"shape"})
      .Required()
      .Input("value", kAnyType, "One element, whose dtype the result has; a float32 0 by default.")
      .Optional()
      .Example(R"({"inputs": [{"values": [2, 3]}], "attrs": {"value": 7}})");

  ops.Add("eye_like", "A matrix of input's shape with ones on a diagonal, and zeros elsewhere.",
          EyeLike)
      .Input("input", kAnyType, "A matrix; its elements are not read.")
      .AlsoCalled({"x"})
      .ShapeOnly()
      .Attr("dtype", Kind::kDType, "The result's; input's by default.")
      .Attr("k", Kind::kInt, 0.0, "The diagonal: 0 is the main one, 1 the one above.")
      .Example(R"({"inputs": [{"values": [[0, 0, 0], [0, 0, 0]]}], "attrs": {"k": 1}})");

  ops.Add("range", "start, start + delta, start + 2 * delta and so on, stopping before limit.",
          Range)
      .Input("start", kFloatTypes | DTypeSet{DType::kInt16, DType::kInt32, DType::kInt64},
             "The first value, whose dtype the result has.")
      .InputLike("limit", "start", "The value to stop before.")
      .InputLike("delta", "start", "The step; it may be negative, but not 0.")
      .Attr("stash_type", Kind::kDType, "Half floats compute in float32, unless this is float64.")
      .SizedBy({.lowering = MeasureRange})
      .Example(R"({"inputs": [{"values": 1}], "attrs": {"limit": 8, "delta": 3}})");

  ops.Add("one_hot",
          "Adds an axis of size depth, which holds the on value at each index's position and the "
          "off value elsewhere.",
          OneHot)
      .Input("indices", kNumericTypes,
             "Floats are truncated, and negative ones count from the end. One out of range turns "
             "nothing on.")
      .AlsoCalled({"x"})
      .Attr("depth", Kind::kFloat, "The size of the new axis; it is truncated too.")
      .Required()
      .Input("values", kAnyType, "The off value, then the on value. The result has their dtype.")
      .Attr("axis", Kind::kInt, -1.0,
            "Where the new axis goes; a negative one counts from the end.")
      .Example(R"({"inputs": [{"values": [2, 0]}], "attrs": {"depth": 3, "values": [0, 1]}})");
}

}  // namespace tensord
