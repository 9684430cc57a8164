// Operators that map each element by itself.
#include "kernels/graph/lower/affine.h"
#include "kernels/graph/primitives/copy.h"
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
  const View& x = args.Input("x");
  if (x.dtype == args.Type("to")) return Views{x};
  return Views{b.Emit(Convert{}, {Dense(b, x)}, args.Type("to"), x.shape)};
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
}

}  // namespace tensord
