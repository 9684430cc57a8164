// Normalisations, activations and products that an optimiser has merged with their neighbours.
#include <algorithm>

#include "formats/onnx/contrib/expansion.h"
#include "formats/onnx/values.h"

namespace tensord::onnx {
namespace {

using Attrs = Expansion::Attrs;
using Name = Expansion::Name;
using Names = Expansion::Names;

Attrs Epsilon(Expansion& e) { return {{"epsilon", Number(e.Real("epsilon", 1e-12))}}; }

// The bias comes first, where it can join the product before it.
Name SkipSum(Expansion& e) {
  const Name sum = e.Plus(e.Plus(e.In("input"), e.In("bias")), e.In("skip"));
  e.Give("input_skip_bias_sum", sum);
  return sum;
}

void SkipLayerNormalization(Expansion& e) {
  e.Give("output",
         e.Add("layer_normalization", {SkipSum(e), e.In("gamma"), e.In("beta")}, Epsilon(e)));
}

void SkipSimplifiedLayerNormalization(Expansion& e) {
  e.Give("output", e.Add("rms_normalization", {SkipSum(e), e.In("gamma")}, Epsilon(e)));
}

void SimplifiedLayerNormalization(Expansion& e) {
  e.Give("Y", e.Add("rms_normalization", {e.In("X"), e.In("scale")},
                    e.Pass({"axis", "epsilon", "stash_type"})));
}

// Also QEmbedLayerNormalization, whose tables have a scale and a zero point each.
void EmbedLayerNormalization(Expansion& e) {
  const auto real = [&](Name x, std::string_view input) {
    const Name scale = e.In(absl::StrCat(input, "_scale"));
    if (scale.empty()) return x;
    return e.Add("dequantize_linear", {x, scale, e.In(absl::StrCat(input, "_zero_point"))});
  };
  const auto rows = [&](std::string_view table, Name ids) {
    return real(e.Add("lookup_table", {e.In(table), ids}), table);
  };
  const Name ids = e.In("input_ids");
  Name positions = e.In("position_ids");
  if (positions.empty()) positions = e.Positions(e.SizeOf(ids, 1));
  Name sum = rows("word_embedding", ids);
  sum = e.Plus(sum, rows("position_embedding", positions));
  if (e.In("segment_ids").empty() != e.In("segment_embedding").empty()) {
    e.Fail("segment_ids and segment_embedding must be given together");
  } else if (!e.In("segment_ids").empty()) {
    sum = e.Plus(sum, rows("segment_embedding", e.In("segment_ids")));
  }
  e.Give("embedding_sum", sum);
  const Name gamma = real(e.In("gamma"), "gamma");
  const Name beta = real(e.In("beta"), "beta");
  e.Give("output", e.Add("layer_normalization", {sum, gamma, beta}, Epsilon(e)));

  e.Take("mask_index_type");  // It only guides shape inference.
  const Name mask = e.In("mask");
  const Name ones = mask.empty()
                        ? e.Add("less", {ids, ids})
                        : e.Add("equal", {mask, e.Add("cast_like", {e.Constant(1), mask})});
  e.Give("mask_index", e.Add("reduce_sum", {e.Add("cast", {ones}, {{"to", Word("int32")}})},
                             {{"axes", Wholes({1})}, {"keepdims", Whole(0)}}));
}

void Gelu(Expansion& e) { e.Give("Y", e.Add("gelu", {e.Plus(e.In("X"), e.In("bias"))})); }

void FastGelu(Expansion& e) {
  e.Give("Y", e.Add("gelu", {e.Plus(e.In("X"), e.In("bias"))}, {{"approximate", Word("tanh")}}));
}

void QuickGelu(Expansion& e) {
  e.Give("Y", e.Add("swish", {e.In("X")}, {{"alpha", Number(e.Real("alpha", 1.702))}}));
}

void FusedMatMul(Expansion& e) {
  const auto operand = [&](std::string_view name) {
    constexpr std::string_view kEquations[] = {"...ij->...ji", "i...j->...ij", "i...j->...ji"};
    const int swaps = (e.Integer(absl::StrCat("trans", name), 0) != 0 ? 1 : 0) +
                      (e.Integer(absl::StrCat("transBatch", name), 0) != 0 ? 2 : 0);
    if (swaps == 0) return e.In(name);
    return e.Add("einsum", {e.In(name)}, {{"equation", Word(kEquations[swaps - 1])}});
  };
  const Name product = e.Add("mat_mul", {operand("A"), operand("B")});
  const double alpha = e.Real("alpha", 1);
  e.Give("Y", alpha == 1 ? product : e.Add("scale", {product}, {{"scale", Number(alpha)}}));
}

struct Activation {
  std::string_view op;
  std::array<std::string_view, 2> parameters = {};
};

// Null if the node names none, or one that is refused.
const Activation* ActivationOf(Expansion& e) {
  static constexpr auto kActivations = std::to_array<Activation>({
      {"Clip", {"min", "max"}},
      {"Elu", {"alpha"}},
      {"HardSigmoid", {"alpha", "beta"}},
      {"HardSwish"},
      {"LeakyRelu", {"alpha"}},
      {"Relu"},
      {"Selu", {"alpha", "gamma"}},
      {"Sigmoid"},
      {"Softplus"},
      {"Softsign"},
      {"Tanh"},
      {"ThresholdedRelu", {"alpha"}},
  });
  const std::string_view name = e.Text("activation");
  for (const Activation& activation : kActivations) {
    if (activation.op == name) return &activation;
  }
  if (!name.empty()) e.Lacks("activation " + Shown(name));
  return nullptr;
}

void FusedGemm(Expansion& e) {
  Attrs attrs = e.Pass({"alpha", "beta"});
  for (const std::string_view name : {"transA", "transB"}) {
    attrs.emplace_back(name, Whole(e.Integer(name, 0) != 0 ? 1 : 0));
  }
  Name y = e.Add("gemm", {e.In("A"), e.In("B"), e.In("C")}, std::move(attrs));
  if (const Activation* activation = ActivationOf(e)) {
    Attrs given;
    for (const std::string_view name : activation->parameters) {
      if (auto value = e.Take(absl::StrCat("activation_", name))) given.emplace_back(name, *value);
    }
    y = e.Add(activation->op, {y}, std::move(given));
  }
  e.Give("Y", y);
}

void FusedConv(Expansion& e) {
  Name y = e.Add("conv", {e.In("X"), e.In("W"), e.In("B")},
                 e.Pass({"auto_pad", "dilations", "group", "kernel_shape", "pads", "strides"}));
  y = e.Plus(y, e.In("Z"));
  if (const Activation* activation = ActivationOf(e)) {
    const Literal values = e.Take("activation_params").value_or(Literal());
    const auto& names = activation->parameters;
    const size_t count = names.size() - std::ranges::count(names, std::string_view());
    if (values.items.size() != count) {
      return e.Fail(absl::StrCat(activation->op, " takes ", count, " activation_params, not ",
                                 values.items.size()));
    }
    Attrs given;
    for (size_t i = 0; i < count; ++i) {
      given.emplace_back(names[i], Literal{.items = {values.items[i]}});
    }
    y = e.Add(activation->op, {y}, std::move(given));
  }
  e.Give("Y", y);
}

constexpr std::string_view kSkipOutputs = "output mean inv_std_var input_skip_bias_sum";

constexpr auto kRules = std::to_array<ContribRule>({
    {"BiasGelu", "X bias", "Y", Gelu},
    {"EmbedLayerNormalization",
     "input_ids segment_ids? word_embedding position_embedding segment_embedding? gamma beta mask? "
     "position_ids?",
     "output mask_index embedding_sum", EmbedLayerNormalization},
    {"FastGelu", "X bias?", "Y", FastGelu},
    {"FusedConv", "X W B? Z?", "Y", FusedConv},
    {"FusedGemm", "A B C?", "Y", FusedGemm},
    {"FusedMatMul", "A B", "Y", FusedMatMul},
    {"Gelu", "X", "Y", Gelu},
    {"QEmbedLayerNormalization",
     "input_ids segment_ids? word_embedding position_embedding segment_embedding? gamma beta mask? "
     "word_embedding_scale position_embedding_scale segment_embedding_scale? gamma_scale "
     "beta_scale word_embedding_zero_point position_embedding_zero_point "
     "segment_embedding_zero_point? gamma_zero_point beta_zero_point",
     "output mask_index", EmbedLayerNormalization},
    {"QuickGelu", "X", "Y", QuickGelu},
    {"SimplifiedLayerNormalization", "X scale", "Y inv_std_var", SimplifiedLayerNormalization},
    {"SkipLayerNormalization", "input skip gamma beta? bias?", kSkipOutputs,
     SkipLayerNormalization},
    {"SkipSimplifiedLayerNormalization", "input skip gamma bias?", kSkipOutputs,
     SkipSimplifiedLayerNormalization},
});

}  // namespace

absl::Span<const ContribRule> FusedRules() { return kRules; }

}  // namespace tensord::onnx
