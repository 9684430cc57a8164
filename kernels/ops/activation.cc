// Activations. Half floats are widened first, so that each formula rounds to them only once.
#include "kernels/graph/lower/map.h"
#include "kernels/graph/lower/views.h"
#include "kernels/ops/checks.h"
#include "kernels/ops/ops.h"

namespace tensord {
namespace {

using Formula = View (*)(Builder& b, const View& x, const Args& args);

absl::StatusOr<Views> Activate(Builder& b, const Args& args, Formula formula) {
  const View& x = args.Input("x");
  return Views{Cast(b, formula(b, Widen(b, x), args), x.dtype)};
}

absl::StatusOr<Views> Gate(Builder& b, const Args& args, Formula formula) {
  const View& gate = args.Input("a");
  const View& value = args.Input("b");
  if (gate.shape != value.shape) {
    return Invalid("b has shape ", FormatDims(value.shape), ", but must have a's, ",
                   FormatDims(gate.shape));
  }
  return Views{Cast(b, Mul(b, formula(b, Widen(b, gate), args), Widen(b, value)), gate.dtype)};
}

template <Formula kFormula>
absl::StatusOr<Views> Lower(Builder& b, const Args& args) {
  return Activate(b, args, kFormula);
}

template <Formula kFormula>
absl::StatusOr<Views> LowerGated(Builder& b, const Args& args) {
  return Gate(b, args, kFormula);
}

template <MapOp kOp>
View Just(Builder& b, const View& x, const Args& /*args*/) {
  return Apply(b, kOp, {x});
}

// Without casts around it, it can move into a product of half floats.
absl::StatusOr<Views> Relu(Builder& b, const Args& args) {
  return Views{Apply(b, MapOp::kRelu, {args.Input("x")})};
}

View Times(Builder& b, const View& x, double factor) { return factor == 1 ? x : Mul(b, x, factor); }

View Expm1(Builder& b, const View& x) { return Apply(b, MapOp::kExpm1, {x}); }

View Ramp(Builder& b, const View& x, double slope, double middle) {
  return Min(b, Apply(b, MapOp::kRelu, {Add(b, Mul(b, x, slope), middle)}), 1.0);
}

View LeakyRelu(Builder& b, const View& x, const Args& args) {
  return Where(b, Less(b, x, 0.0), Mul(b, x, args.Float("alpha")), x);
}

View ThresholdedRelu(Builder& b, const View& x, const Args& args) {
  return Where(b, Less(b, args.Float("alpha"), x), x, 0.0);
}

View Elu(Builder& b, const View& x, const Args& args) {
  return Where(b, Less(b, x, 0.0), Times(b, Expm1(b, x), args.Float("alpha")), x);
}

View Selu(Builder& b, const View& x, const Args& args) {
  return Mul(b, Elu(b, x, args), args.Float("gamma"));
}

View Celu(Builder& b, const View& x, const Args& args) {
  const double alpha = args.Float("alpha");
  if (alpha == 0) b.Fail(Invalid("alpha is 0, but x is divided by it"));
  return Where(b, Less(b, x, 0.0), Mul(b, Expm1(b, Div(b, x, alpha)), alpha), x);
}

View Gelu(Builder& b, const View& x, const Args& args) {
  return Apply(b, args.Choice("approximate") == "tanh" ? MapOp::kGeluTanh : MapOp::kGelu, {x});
}

View Swish(Builder& b, const View& x, const Args& args) {
  return Mul(b, x, Apply(b, MapOp::kSigmoid, {Times(b, x, args.Float("alpha"))}));
}

View HardSigmoid(Builder& b, const View& x, const Args& args) {
  return Ramp(b, x, args.Float("alpha"), args.Float("beta"));
}

View HardSwish(Builder& b, const View& x, const Args& /*args*/) {
  return Mul(b, x, Ramp(b, x, 1.0 / 6, 0.5));
}

View Mish(Builder& b, const View& x, const Args& /*args*/) {
  return Mul(b, x, Apply(b, MapOp::kTanh, {Apply(b, MapOp::kSoftplus, {x})}));
}

View Softsign(Builder& b, const View& x, const Args& /*args*/) {
  return Div(b, x, Add(b, Apply(b, MapOp::kAbs, {x}), 1.0));
}

absl::StatusOr<Views> PRelu(Builder& b, const Args& args) {
  const View& x = args.Input("x");
  const View& slope = args.Input("slope");
  if (BroadcastShapes(x.shape, slope.shape) != x.shape) {
    return Invalid("slope has shape ", FormatDims(slope.shape),
                   ", which does not broadcast to x's ", FormatDims(x.shape));
  }
  return Views{Where(b, Less(b, x, 0.0), Mul(b, x, slope), x)};
}

Schema& AddActivation(Registry& ops, std::string_view name, std::string_view doc,
                      Lowering lowering) {
  return ops.Add(name, doc, lowering)
      .Input("x", kFloatTypes, "The tensor.")
      .AlsoCalled({"input"})
      .Example(R"({"inputs": [{"values": [-2, -0.5, 0, 1.5]}]})");
}

Schema& AddGated(Registry& ops, std::string_view name, std::string_view doc, Lowering lowering) {
  return ops.Add(name, doc, lowering)
      .Input("a", kFloatTypes, "The gate.")
      .AlsoCalled({"x"})
      .InputLike("b", "a", "The values, of a's shape.")
      .Example(R"({"inputs": [{"values": [-1, 0, 2]}], "attrs": {"b": [3, 4, 5]}})");
}

}  // namespace

void AddActivationOps(Registry& ops) {
  constexpr std::string_view kApproximate =
      "none for the exact function, or tanh for its usual approximation.";

  ops.Add("relu", "Replaces what is below 0 with 0. NaN stays NaN.", Relu)
      .Input("x", kFloatTypes | DTypeSet{DType::kInt8, DType::kInt16, DType::kInt32, DType::kInt64},
             "The tensor.")
      .AlsoCalled({"input"})
      .Example(R"({"inputs": [{"values": [-2, 0, 3]}]})");
  AddActivation(ops, "leaky_relu", "Gives alpha * x below 0, and x elsewhere.", Lower<LeakyRelu>)
      .Attr("alpha", Kind::kFloat, 0.01, "The slope below 0.");
  ops.Add("prelu", "Gives slope * x below 0, and x elsewhere.", PRelu)
      .Input("x", kNumericTypes, "The tensor.")
      .InputLike("slope", "x", "Broadcasts to x's shape.")
      .Example(R"({"inputs": [{"values": [[1, -2], [-3, 4]]}], "attrs": {"slope": [2, 3]}})");
  AddActivation(ops, "thresholded_relu", "Gives x above alpha, and 0 elsewhere, for NaN too.",
                Lower<ThresholdedRelu>)
      .Attr("alpha", Kind::kFloat, 1.0, "The threshold.");

  AddActivation(ops, "elu", "Gives alpha * (exp(x) - 1) below 0, and x elsewhere.", Lower<Elu>)
      .Attr("alpha", Kind::kFloat, 1.0, "The result tends to -alpha.");
  AddActivation(ops, "selu", "Computes gamma * elu(x, alpha).", Lower<Selu>)
      .Attr("alpha", Kind::kFloat, 1.6732632423543772, "As in elu.")
      .Attr("gamma", Kind::kFloat, 1.0507009873554805, "The factor.");
  AddActivation(ops, "celu", "Gives alpha * (exp(x / alpha) - 1) below 0, and x elsewhere.",
                Lower<Celu>)
      .Attr("alpha", Kind::kFloat, 1.0, "The result tends to -alpha. Not 0.");

  AddActivation(ops, "sigmoid", "Computes 1 / (1 + exp(-x)).", Lower<Just<MapOp::kSigmoid>>);
  AddActivation(ops, "hard_sigmoid", "Clips alpha * x + beta to [0, 1].", Lower<HardSigmoid>)
      .Attr("alpha", Kind::kFloat, 0.2, "The slope.")
      .Attr("beta", Kind::kFloat, 0.5, "The value at 0.");
  AddActivation(ops, "softplus", "Computes log(1 + exp(x)), without overflow.",
                Lower<Just<MapOp::kSoftplus>>);
  AddActivation(ops, "softsign", "Computes x / (1 + |x|).", Lower<Softsign>);

  AddActivation(ops, "gelu", "Multiplies x by the standard normal distribution function at x.",
                Lower<Gelu>)
      .Choice("approximate", {"none", "tanh"}, kApproximate);
  AddActivation(ops, "swish", "Computes x * sigmoid(alpha * x).", Lower<Swish>)
      .Attr("alpha", Kind::kFloat, 1.0, "With 1, this is SiLU.");
  ops.AddAlias("silu");
  AddActivation(ops, "hard_swish", "Computes x * clip(x / 6 + 0.5, 0, 1).", Lower<HardSwish>);
  AddActivation(ops, "mish", "Computes x * tanh(softplus(x)).", Lower<Mish>);

  AddGated(ops, "swiglu", "Computes swish(a) * b.", LowerGated<Swish>)
      .Attr("alpha", Kind::kFloat, 1.0, "As in swish.");
  AddGated(ops, "geglu", "Computes gelu(a) * b.", LowerGated<Gelu>)
      .Choice("approximate", {"none", "tanh"}, kApproximate);
}

}  // namespace tensord
