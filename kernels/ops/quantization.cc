// Linear quantisation: x = (q - zero point) * scale.
#include <algorithm>
#include <numeric>

#include "kernels/graph/lower/map.h"
#include "kernels/graph/lower/reduce.h"
#include "kernels/graph/lower/views.h"
#include "kernels/ops/checks.h"
#include "kernels/ops/ops.h"
#include "kernels/ops/packing.h"

namespace tensord {
namespace {

constexpr DTypeSet kCodeTypes = {DType::kInt8, DType::kUInt8, DType::kInt16, DType::kUInt16};
constexpr DTypeSet kInt32Type = {DType::kInt32};

// A scale or a zero point in `dtype`, laid out to broadcast against x.
absl::StatusOr<View> Spread(Builder& b, const Args& args, std::string_view name, DType dtype) {
  const View& x = args.Input("x");
  const View given = Cast(b, args.Input(name), dtype);
  const int64_t block = args.Int("block_size");
  if (block < 0) return Invalid("block_size is ", block, ", but must be 0 or more");
  if (given.size() == 1 && (block == 0 || given.rank() == 0)) return Reshape(b, given, {});
  TD_ASSIGN_OR_RETURN(const int axis, ResolveAxis("axis", args.Int("axis"), x));
  const int64_t size = x.shape[axis];
  if (block == 0) {
    if (given.shape != Shape{size}) {
      return Invalid(name, " has shape ", FormatDims(given.shape), ", but must be a scalar, or [",
                     size, "] for axis ", axis, " of x; for blocks, give block_size");
    }
    Shape shape(x.rank(), 1);
    shape[axis] = size;
    return Reshape(b, given, shape);
  }
  Shape shape = x.shape;
  shape[axis] = size / block + (size % block != 0 ? 1 : 0);
  if (given.shape != shape) {
    return Invalid(name, " has shape ", FormatDims(given.shape), ", but blocks of ", block,
                   " along axis ", axis, " of x need ", FormatDims(shape));
  }
  if (x.size() == 0) return Full(b, dtype, {}, 0);
  shape.insert(shape.begin() + axis + 1, std::min(block, size));
  const View repeated = BroadcastTo(b, Unsqueeze(b, given, axis + 1), shape);
  const View merged = MergeAxes(b, repeated, axis, axis + 2);
  TD_RETURN_IF_ERROR(b.status());
  return SliceView(merged, axis, 0, size);
}

absl::StatusOr<DType> TypeSetting(const Args& args, std::string_view name, DTypeSet allowed,
                                  DType otherwise) {
  if (!args.Has(name)) return otherwise;
  if (allowed.contains(args.Type(name))) return args.Type(name);
  return Invalid(name, " is ", args.Type(name), ", but must be one of ", allowed.ToString());
}

absl::StatusOr<Views> QuantizeLinear(Builder& b, const Args& args) {
  const bool has_zero = args.Has("y_zero_point");
  const DType usual = has_zero ? args.Input("y_zero_point").dtype : DType::kUInt8;
  TD_ASSIGN_OR_RETURN(const DType to, TypeSetting(args, "output_dtype", kCodeTypes, usual));
  if (has_zero && to != usual) {
    return Invalid("output_dtype is ", to, ", but y_zero_point is ", usual);
  }
  const DType scale_type = args.Input("y_scale").dtype;
  TD_ASSIGN_OR_RETURN(const DType precision,
                      TypeSetting(args, "precision", kFloatTypes,
                                  scale_type == DType::kInt32 ? DType::kFloat64 : scale_type));
  TD_ASSIGN_OR_RETURN(const View scale, Spread(b, args, "y_scale", precision));
  View y = Apply(b, MapOp::kRound, {Widen(b, Div(b, Cast(b, args.Input("x"), precision), scale))});
  if (has_zero) {
    TD_ASSIGN_OR_RETURN(const View zero, Spread(b, args, "y_zero_point", y.dtype));
    y = Add(b, y, zero);
  }
  return Views{Cast(b, y, to)};
}

absl::StatusOr<Views> DequantizeLinear(Builder& b, const Args& args) {
  TD_ASSIGN_OR_RETURN(const DType to,
                      TypeSetting(args, "output_dtype", kFloatTypes, args.Input("x_scale").dtype));
  const DType real = to == DType::kFloat64 ? to : DType::kFloat32;
  TD_ASSIGN_OR_RETURN(const View scale, Spread(b, args, "x_scale", real));
  View y = Cast(b, args.Input("x"), real);
  if (args.Has("x_zero_point")) {
    TD_ASSIGN_OR_RETURN(const View zero, Spread(b, args, "x_zero_point", real));
    y = Sub(b, y, zero);
  }
  return Views{Cast(b, Mul(b, y, scale), to)};
}

absl::StatusOr<Views> DynamicQuantizeLinear(Builder& b, const Args& args) {
  const View& x = args.Input("x");
  Shape axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  const View lowest = Min(b, Reduce(b, FoldOp::kMin, x, axes), 0.0);
  const View range = Sub(b, Max(b, Reduce(b, FoldOp::kMax, x, axes), 0.0), lowest);
  const View scale = Where(b, Equal(b, range, 0.0), 1.0, Div(b, range, 255.0));
  const View zero =
      Cast(b, Apply(b, MapOp::kRound, {Neg(b, Div(b, lowest, scale))}), DType::kUInt8);
  const View y = Add(b, Apply(b, MapOp::kRound, {Div(b, x, scale)}), Cast(b, zero, x.dtype));
  return Views{Cast(b, y, DType::kUInt8), scale, zero};
}

}  // namespace

void AddQuantizationOps(Registry& ops) {
  constexpr std::string_view kScale =
      "One for all of x; a list, one for each position along axis; or with block_size, of x's "
      "shape "
      "but with one for each block along axis.";
  constexpr std::string_view kAxis = "The axis along which the scale varies.";
  constexpr std::string_view kBlockSize =
      "How many neighbours along axis share a scale; 0 for no blocks.";

  ops.Add("quantize_linear",
          "Computes round(x / y_scale) + y_zero_point as 8-bit or 16-bit integers. Halves round to "
          "even, the result saturates, and NaN gives 0.",
          QuantizeLinear)
      .Input("x", kFloatTypes | kInt32Type, "The tensor.")
      .Input("y_scale", kFloatTypes | kInt32Type, kScale)
      .Input("y_zero_point", kCodeTypes, "The code for 0, laid out like y_scale; 0 if left out.")
      .Optional()
      .Attr("axis", Kind::kInt, 1.0, kAxis)
      .Attr("block_size", Kind::kInt, 0.0, kBlockSize)
      .Attr("output_dtype", Kind::kDType,
            "The result's dtype: y_zero_point's by default, or else uint8.")
      .Attr("precision", Kind::kDType, "The float dtype of the division: y_scale's by default.")
      .Attr("saturate", Kind::kBool, true, "ONNX's, for 8-bit floats; it changes nothing here.")
      .Example(R"({"inputs": [{"values": [0, 3, 1000]}], "attrs": {"y_scale": 2}})");

  ops.Add("dequantize_linear", "Computes (x - x_zero_point) * x_scale.", DequantizeLinear)
      .Input("x", kCodeTypes | kInt32Type, "The codes.")
      .Input("x_scale", kFloatTypes, kScale)
      .InputLike("x_zero_point", "x", "The code for 0, laid out like x_scale; 0 if left out.")
      .Optional()
      .Attr("axis", Kind::kInt, 1.0, kAxis)
      .Attr("block_size", Kind::kInt, 0.0, kBlockSize)
      .Attr("output_dtype", Kind::kDType, "The result's dtype: x_scale's by default.")
      .Example(R"({"inputs": [{"dtype": "uint8", "values": [0, 3, 100]}],
                   "attrs": {"x_scale": 0.5, "x_zero_point": 3}})");

  ops.Add("dynamic_quantize_linear",
          "Quantises to uint8, with the scale and zero point that fit x's range and 0 into 0 to "
          "255. "
          "If x is all zeros the scale is 1.",
          DynamicQuantizeLinear)
      .Input("x", {DType::kFloat32}, "The tensor.")
      .Outputs({"y", "y_scale", "y_zero_point"}, 3)
      .Example(R"({"inputs": [{"values": [-1, 0, 1.55]}]})");

  AddPackingOps(ops);
}

}  // namespace tensord
