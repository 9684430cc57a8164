// Operators that scale, convert or select each element.
#include "kernels/graph/lower/affine.h"
#include "kernels/graph/lower/map.h"
#include "kernels/graph/lower/views.h"
#include "kernels/ops/checks.h"
#include "kernels/ops/ops.h"

namespace tensord {
namespace {

absl::StatusOr<Views> Scale(Builder& b, const Args& args) {
  Affine op{.scale = args.Float("scale"),
            .bias = args.Float("bias"),
            .bias_first = !args.Bool("bias_after_scale")};
  const std::string_view activation = args.Choice("activation");
  if (activation == "relu") op.activation = Activation::kRelu;
  if (activation == "relu6") op.activation = Activation::kRelu6;
  if (activation == "leaky_relu") {
    op.activation = Activation::kLeakyRelu;
    op.alpha = args.Float("alpha");
  }
  return Views{ApplyAffine(b, args.Input("x"), op)};
}

absl::StatusOr<Views> LowerCast(Builder& b, const Args& args) {
  return Views{Cast(b, args.Input("x"), args.Type("to"))};
}

absl::StatusOr<Views> CastLike(Builder& b, const Args& args) {
  return Views{Cast(b, args.Input("x"), args.Input("target_type").dtype)};
}

absl::StatusOr<Views> LowerBitCast(Builder& b, const Args& args) {
  View x = args.Input("x");
  const DType to = args.Type("to");
  if (SizeOf(to) != SizeOf(x.dtype)) {
    return Invalid("to is ", to, ", of ", SizeOf(to), " bytes, but x is ", x.dtype, ", of ",
                   SizeOf(x.dtype), "; the widths must be equal");
  }
  if (to == DType::kBool) return Views{Cast(b, x, to)};
  x.dtype = to;
  return Views{x};
}

absl::StatusOr<Views> LowerWhere(Builder& b, const Args& args) {
  return Views{Where(b, args.Input("condition"), args.Input("x"), args.Input("y"))};
}

absl::StatusOr<Views> Clip(Builder& b, const Args& args) {
  View y = args.Input("x");
  for (const auto& [name, op] : {std::pair("min", MapOp::kMax), std::pair("max", MapOp::kMin)}) {
    if (!args.Has(name)) continue;
    View bound = args.Input(name);
    if (bound.size() == 1) bound = Reshape(b, bound, {});
    if (BroadcastShapes(y.shape, bound.shape) != y.shape) {
      return Invalid(name, " has shape ", FormatDims(bound.shape),
                     ", but must be a scalar or broadcast to x's ", FormatDims(y.shape));
    }
    y = Apply(b, op, {y, bound});
  }
  return Views{y};
}

absl::StatusOr<Views> Shrink(Builder& b, const Args& args) {
  const View& x = args.Input("x");
  const double bound = args.Float("lambd");
  const double bias = args.Float("bias");
  const bool is_float = kFloatTypes.contains(x.dtype);
  const View real = is_float ? Widen(b, x) : Cast(b, x, DType::kFloat64);
  const auto moved = [&](double by) {
    return is_float ? Add(b, real, by) : ApplyAffine(b, x, {.bias = by});
  };
  const View above = Where(b, Less(b, bound, real), moved(-bias), 0.0);
  return Views{Cast(b, Where(b, Less(b, real, -bound), moved(bias), above), x.dtype)};
}

}  // namespace

void AddElementwiseOps(Registry& ops) {
  ops.Add("scale",
          "Computes x * scale + bias, then an optional activation. The factor is never rounded to "
          "x's dtype first; an integer result is truncated and saturates.",
          Scale)
      .Input("x", kNumericTypes, "The tensor.")
      .AlsoCalled({"data", "input"})
      .Attr("scale", Kind::kFloat, 1.0, "The factor.")
      .Attr("bias", Kind::kFloat, 0.0, "What is added.")
      .Attr("bias_after_scale", Kind::kBool, true, "If false, computes (x + bias) * scale.")
      .Choice("activation", {"none", "relu", "relu6", "leaky_relu"},
              "Applied last: none, relu, relu6 or leaky_relu.")
      .Attr("alpha", Kind::kFloat, 0.01, "The slope of leaky_relu below zero.")
      .Example(R"({"inputs": [{"values": [[1, 2], [3, 4]]}], "attrs": {"scale": 0.5}})");

  ops.Add("cast",
          "Converts to another dtype. Floats round once, to nearest even. Float to integer "
          "truncates and saturates, and NaN gives 0. Integer to integer keeps the low bits.",
          LowerCast)
      .Input("x", kAnyType, "The tensor.")
      .AlsoCalled({"data", "input"})
      .Attr("to", Kind::kDType, "The dtype, by name or by ONNX's number.")
      .Required()
      .Attr("saturate", Kind::kBool, true, "ONNX's, for 8-bit floats; it changes nothing here.")
      .Choice("round_mode", {"up", "down", "nearest"},
              "ONNX's, for 8-bit floats; it changes nothing here.")
      .Example(R"({"inputs": [{"values": [1.5, -2.5, 300]}], "attrs": {"to": "int8"}})");

  ops.Add("cast_like", "Converts to another tensor's dtype, as cast does.", CastLike)
      .Input("x", kAnyType, "The tensor.")
      .AlsoCalled({"input"})
      .Input("target_type", kAnyType, "Only its dtype counts.")
      .ShapeOnly()
      .Attr("saturate", Kind::kBool, true, "ONNX's, for 8-bit floats; it changes nothing here.")
      .Choice("round_mode", {"up", "down", "nearest"},
              "ONNX's, for 8-bit floats; it changes nothing here.")
      .Example(R"({"inputs": [{"values": [1.5, -2.5]}, {"dtype": "int32", "values": [0]}]})");

  ops.Add("bit_cast",
          "Reads the same bits as another dtype of the same width. As a bool, any byte but 0 is "
          "true.",
          LowerBitCast)
      .Input("x", kAnyType, "The tensor.")
      .AlsoCalled({"input"})
      .Attr("to", Kind::kDType, "The dtype, by name or by ONNX's number.")
      .Required()
      .Example(R"({"inputs": [{"values": [1, -2]}], "attrs": {"to": "uint32"}})");

  ops.Add("where", "Takes x where the condition is true, and y elsewhere. All three broadcast.",
          LowerWhere)
      .Input("condition", {DType::kBool}, "Which of the two to take.")
      .Input("x", kAnyType, "The values for true.")
      .InputLike("y", "x", "The values for false.")
      .Example(R"({"inputs": [{"dtype": "bool", "values": [true, false]}, {"values": [1, 2]},
                              {"values": [3, 4]}]})");

  ops.Add("clip", "Limits x to a range. NaN stays NaN, and if min is above max, max wins.", Clip)
      .Input("x", kNumericTypes, "The tensor.")
      .AlsoCalled({"input"})
      .InputLike("min", "x", "The lower bound, if any: a scalar, or it broadcasts to x's shape.")
      .Optional()
      .InputLike("max", "x", "The upper bound, likewise.")
      .Optional()
      .Example(R"({"inputs": [{"values": [0, 3, 9]}], "attrs": {"min": 1, "max": 6}})");

  ops.Add("shrink",
          "Gives x + bias below -lambd, x - bias above lambd, and 0 between, for NaN too. An "
          "integer "
          "result is truncated and saturates.",
          Shrink)
      .Input("x", kNumericTypes, "The tensor.")
      .AlsoCalled({"input"})
      .Attr("lambd", Kind::kFloat, 0.5, "The half width of the range that becomes 0.")
      .Attr("bias", Kind::kFloat, 0.0, "How far the rest moves toward 0.")
      .Example(R"({"inputs": [{"values": [-3, 1, 4]}], "attrs": {"lambd": 1.5, "bias": 1}})");
}

}  // namespace tensord
