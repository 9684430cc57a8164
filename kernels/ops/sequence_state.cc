// Layers that carry a state from one part of a sequence to the next.
#include <cmath>

#include "kernels/graph/lower/map.h"
#include "kernels/graph/lower/matmul.h"
#include "kernels/graph/lower/movement.h"
#include "kernels/ops/spatial.h"
#include "kernels/ops/unrolling.h"

namespace tensord {
namespace {

constexpr DTypeSet kNarrowFloats = {DType::kFloat32, DType::kFloat16, DType::kBFloat16};

// Each key head has `values` state heads, and each of those `queries` query heads. One of the two
// is 1.
struct Heads {
  int64_t batch = 0;
  int64_t steps = 0;
  int64_t keys = 1;
  int64_t values = 1;
  int64_t queries = 1;
  int64_t key_width = 0;
  int64_t value_width = 0;

  int64_t states() const { return keys * values; }
};

absl::StatusOr<Heads> ReadHeads(const Args& args) {
  TD_ASSIGN_OR_RETURN(const int64_t queries, IntAtLeast(args, "q_num_heads", 1));
  TD_ASSIGN_OR_RETURN(const int64_t keys, IntAtLeast(args, "kv_num_heads", 1));
  TD_ASSIGN_OR_RETURN(const int64_t values, IntAtLeast(args, "v_num_heads", 0));
  if (queries % keys != 0 || values % keys != 0 || (values > 0 && queries != keys)) {
    return Invalid("q_num_heads (", queries, ") and v_num_heads (", values,
                   ") must be multiples of kv_num_heads (", keys,
                   "), and q_num_heads must equal it if v_num_heads is given");
  }
  Heads heads = {
      .keys = keys, .values = std::max<int64_t>(values / keys, 1), .queries = queries / keys};
  const auto width = [&](std::string_view name, int64_t count) -> absl::StatusOr<int64_t> {
    const View& x = args.Input(name);
    if (x.rank() == 3 && x.shape[2] > 0 && x.shape[2] % count == 0) return x.shape[2] / count;
    return Invalid(name, " has shape ", FormatDims(x.shape),
                   ", but must be [batch, steps, a positive multiple of its ", count, " heads]");
  };
  TD_ASSIGN_OR_RETURN(heads.key_width, width("query", queries));
  TD_ASSIGN_OR_RETURN(heads.value_width, width("value", heads.states()));
  heads.batch = args.Input("query").shape[0];
  heads.steps = args.Input("query").shape[1];
  TD_RETURN_IF_ERROR(RequireInputShape(args, "key",
                                       {heads.batch, heads.steps, keys * heads.key_width},
                                       "[batch, steps, kv_num_heads * key width]"));
  TD_RETURN_IF_ERROR(RequireInputShape(args, "value",
                                       {heads.batch, heads.steps, args.Input("value").shape[2]},
                                       "[batch, steps, value heads * value width]"));
  TD_RETURN_IF_ERROR(RequireInputShape(
      args, "past_state", {heads.batch, heads.states(), heads.key_width, heads.value_width},
      "[batch, value heads, key width, value width]"));
  return heads;
}

// Checks decay or beta, whose last size is the number of state heads or else `other`.
absl::Status CheckGate(const Args& args, std::string_view name, bool needed, const Heads& heads,
                       int64_t other) {
  if (args.Has(name) != needed) {
    return Invalid("update_rule ", args.Choice("update_rule"), needed ? " needs " : " takes no ",
                   name);
  }
  if (!needed) return absl::OkStatus();
  const Shape& shape = args.Input(name).shape;
  for (const int64_t last : {heads.states(), other}) {
    if (shape == Shape{heads.batch, heads.steps, last}) return absl::OkStatus();
  }
  return Invalid(name, " has shape ", FormatDims(shape), ", but must be [", heads.batch, ", ",
                 heads.steps, ", ", heads.states(), " or ", other, "]");
}

// What the tokens do to `state`, [batch, keys, values, key width, value width]. Returns the
// unscaled outputs and, if wanted, the states after each token, both with the steps as their second
// axis.
Views AttendInOrder(Builder& b, const Args& args, const Heads& heads, View& state) {
  const auto split = [&](std::string_view name, int64_t keys, int64_t values, int64_t rows,
                         int64_t columns) {
    return Reshape(b, Widen(b, args.Input(name)),
                   {heads.batch, heads.steps, keys, values, rows, columns});
  };
  const View query = split("query", heads.keys, 1, heads.queries, -1);
  const View key = split("key", heads.keys, 1, 1, -1);
  const View value = split("value", heads.keys, heads.values, 1, -1);
  std::optional<View> decay;
  if (args.Has("decay")) decay = Exp(b, split("decay", heads.keys, heads.values, -1, 1));
  std::optional<View> beta;
  if (args.Has("beta")) {
    beta = args.Input("beta").shape[2] == 1 ? split("beta", 1, 1, 1, 1)
                                            : split("beta", heads.keys, heads.values, 1, 1);
  }
  Views outputs;
  Views states;
  for (int64_t t = 0; t < heads.steps && b.ok(); ++t) {
    const View k = Select(key, 1, t);
    View update = Select(value, 1, t);
    if (decay) state = Mul(b, state, Select(*decay, 1, t));
    if (beta) update = Mul(b, Select(*beta, 1, t), Sub(b, update, MatMul(b, k, state)));
    state = Add(b, state, Mul(b, SwapAxes(k, 3, 4), update));
    outputs.push_back(Unsqueeze(b, MatMul(b, Select(query, 1, t), state), 1));
    if (args.Wants(2)) states.push_back(Unsqueeze(b, state, 1));
  }
  if (!b.ok()) return {};
  if (states.empty()) return {Concat(b, outputs, 1)};
  return {Concat(b, outputs, 1), Concat(b, states, 1)};
}

absl::StatusOr<Views> LinearAttention(Builder& b, const Args& args) {
  TD_ASSIGN_OR_RETURN(const Heads heads, ReadHeads(args));
  const std::string_view rule = args.Choice("update_rule");
  TD_RETURN_IF_ERROR(CheckGate(args, "decay", rule.starts_with("gated"), heads,
                               SizeProduct({heads.states(), heads.key_width})));
  TD_RETURN_IF_ERROR(CheckGate(args, "beta", rule.ends_with("delta"), heads, 1));
  const DType dtype = args.Input("query").dtype;
  const Shape output_shape = {heads.batch, heads.steps,
                              SizeProduct({heads.states(), heads.queries, heads.value_width})};
  const Shape state_shape = {heads.batch, heads.states(), heads.key_width, heads.value_width};
  Shape states_shape = state_shape;
  states_shape.insert(states_shape.begin() + 1, heads.steps);
  const View past =
      args.Has("past_state") ? args.Input("past_state") : Full(b, dtype, state_shape, 0);
  if (HoldsNothing(output_shape)) {
    return Views{Full(b, dtype, output_shape, 0), past, Full(b, past.dtype, states_shape, 0)};
  }
  TD_RETURN_IF_ERROR(CheckUnrolling(heads.steps));
  View state = Reshape(b, Widen(b, past),
                       {heads.batch, heads.keys, heads.values, heads.key_width, heads.value_width});
  const Views made = AttendInOrder(b, args, heads, state);
  if (!b.ok()) return b.status();
  double scale = args.Float("scale");
  if (scale == 0) scale = 1 / std::sqrt(static_cast<double>(heads.key_width));
  Views results = {Reshape(b, Cast(b, Mul(b, made[0], scale), dtype), output_shape),
                   Reshape(b, Cast(b, state, past.dtype), state_shape)};
  if (args.Wants(2)) results.push_back(Reshape(b, Cast(b, made[1], past.dtype), states_shape));
  return results;
}

absl::StatusOr<Views> CausalConvWithState(Builder& b, const Args& args) {
  TD_RETURN_IF_ERROR(RequireInputRank(args, "input", 3, "[batch, channels, length]"));
  TD_ASSIGN_OR_RETURN(const int64_t dilation, IntAtLeast(args, "dilation", 1));
  const View& x = args.Input("input");
  const View& w = args.Input("weight");
  const int64_t channels = x.shape[1];
  const int64_t length = x.shape[2];
  if (w.rank() != 3 || w.shape[0] != channels || w.shape[1] != 1 || w.shape[2] < 1) {
    return Invalid("weight has shape ", FormatDims(w.shape), ", but must be [", channels,
                   ", 1, 1 or more taps]");
  }
  const int64_t taps = w.shape[2];
  const int64_t history = SizeProduct({taps - 1, dilation});
  if (history == INT64_MAX) return Invalid("dilation is ", dilation, ", too large for these taps");
  const Shape state_shape = {x.shape[0], channels, history};
  TD_RETURN_IF_ERROR(RequireInputShape(args, "bias", {channels}, "[channels]"));
  TD_RETURN_IF_ERROR(RequireInputShape(args, "past_state", state_shape,
                                       "[batch, channels, (taps - 1) * dilation]"));
  const View past =
      args.Has("past_state") ? args.Input("past_state") : Full(b, x.dtype, state_shape, 0);
  if (!b.ok()) return b.status();
  if (x.size() == 0) return Views{x, past};

  const View joined = Concat(b, {past, x}, 2);
  if (!b.ok()) return b.status();
  const Window window = {.kernel = {taps},
                         .strides = {1},
                         .dilations = {taps > 1 ? dilation : 1},
                         .pads_before = {0},
                         .pads_after = {0},
                         .output = {length}};
  View y = Convolve(b, Widen(b, joined), Widen(b, w), window, channels);
  if (args.Has("bias")) y = Add(b, y, Unsqueeze(b, Widen(b, args.Input("bias")), 1));
  if (args.Choice("activation") != "none") y = Mul(b, y, Apply(b, MapOp::kSigmoid, {y}));
  return Views{Cast(b, y, x.dtype), SliceView(joined, 2, length, history)};
}

}  // namespace

void AddSequenceStateOps(Registry& ops) {
  ops.Add("linear_attention",
          "Attention through a matrix S for each value head, kept in float32. Each token in turn "
          "multiplies S by exp(decay), adds the outer product of its key k with u, and gives scale "
          "* q S. u is its value v, or beta * (v - k S). states holds S after every token.",
          LinearAttention)
      .Input("query", kNarrowFloats, "[batch, steps, q_num_heads * key width].")
      .AlsoCalled({"x"})
      .InputLike("key", "query", "[batch, steps, kv_num_heads * key width].")
      .InputLike("value", "query", "[batch, steps, value heads * value width].")
      .Input("past_state", kNarrowFloats,
             "[batch, value heads, key width, value width]; zeros by default. The states that come "
             "back have its dtype.")
      .Optional()
      .InputLike("decay", "query",
                 "For the gated rules: [batch, steps, value heads], or times the key width.")
      .Optional()
      .InputLike("beta", "query", "For the delta rules: [batch, steps, value heads or 1].")
      .Optional()
      .Attr("q_num_heads", Kind::kInt, "A multiple of kv_num_heads; neighbours share a state.")
      .Required()
      .Attr("kv_num_heads", Kind::kInt, "The key heads, and by default the value heads.")
      .Required()
      .Attr("v_num_heads", Kind::kInt, 0.0,
            "Unless 0, the value heads: a multiple of kv_num_heads, which q_num_heads then equals.")
      .Choice("update_rule", {"gated_delta", "linear", "gated", "delta"},
              "The gated rules use decay, and the delta rules beta.")
      .Attr("scale", Kind::kFloat, 0.0, "0 stands for 1 / sqrt(key width).")
      .Attr("chunk_size", Kind::kInt, 64.0, "A hint, which is not used.")
      .Outputs({"output", "present_state", "states"}, 2)
      .Example(R"({"inputs": [{"values": [[[1], [2]]]}],
                   "attrs": {"key": [[[1], [1]]], "value": [[[3], [4]]], "q_num_heads": 1,
                             "kv_num_heads": 1, "update_rule": "linear"}})");

  ops.Add("causal_conv_with_state",
          "Convolves each channel with its own taps, over the present and earlier samples. "
          "present_state holds the last samples, which the next call takes as past_state.",
          CausalConvWithState)
      .Input("input", kNarrowFloats, "[batch, channels, length].")
      .AlsoCalled({"x"})
      .InputLike("weight", "input", "[channels, 1, taps]; the last tap meets the present sample.")
      .InputLike("bias", "input", "[channels].")
      .Optional()
      .InputLike("past_state", "input",
                 "[batch, channels, (taps - 1) * dilation]; zeros by default.")
      .Optional()
      .Attr("dilation", Kind::kInt, 1.0, "The distance between taps.")
      .Choice("activation", {"none", "silu", "swish"}, "The last two are both y * sigmoid(y).")
      .Outputs({"output", "present_state"}, 2)
      .Example(R"({"inputs": [{"values": [[[1, 2, 3]]]}], "attrs": {"weight": [[[1, 2]]]}})");
}

}  // namespace tensord
