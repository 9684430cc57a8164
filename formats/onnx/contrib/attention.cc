// The forms of attention, and rotary embedding.
#include "formats/onnx/contrib/expansion.h"
#include "kernels/ops/contrib.h"

namespace tensord::onnx {
namespace {

using Attrs = Expansion::Attrs;
using Name = Expansion::Name;
using Names = Expansion::Names;

Attrs HeadsAndScale(Expansion& e, int64_t heads, int64_t kv_heads) {
  Attrs attrs = {{"q_num_heads", Whole(heads)}, {"kv_num_heads", Whole(kv_heads)}};
  // 0 asks for the default.
  if (const double scale = e.Real("scale", 0); scale != 0) {
    attrs.emplace_back("scale", Number(scale));
  }
  return attrs;
}

// Returns the result, and the keys and values with their past.
Names Attend(Expansion& e, const Names& qkv, Name mask, Name past_key, Name past_value) {
  const int64_t heads = e.Count("num_heads");
  Attrs attrs = HeadsAndScale(e, heads, heads);
  attrs.emplace_back("is_causal", Whole(e.Integer("unidirectional", 0) == 1 ? 1 : 0));
  Attrs filter = e.Pass({"mask_filter_value"});
  Name bias = e.In("attention_bias");
  if (!mask.empty()) {
    const Names inputs = {mask, qkv[0], qkv[1], past_key};
    bias = e.Plus(e.AddMany(MaskBiasOp(), 1, inputs, std::move(filter))[0], bias);
  }
  return e.AddMany("attention", 3, {qkv[0], qkv[1], qkv[2], bias, past_key, past_value},
                   std::move(attrs));
}

// `projected` holds queries, keys and values side by side. The past holds keys, then values.
void AttendToProjection(Expansion& e, Name projected) {
  e.Only("do_rotary", 0);
  e.Only("rotary_embedding_dim", 0);
  e.Only("past_present_share_buffer", 0);
  Attrs parts = {{"axis", Whole(2)}};
  if (std::optional<Literal> sizes = e.Take("qkv_hidden_sizes")) {
    parts.emplace_back("split", *std::move(sizes));
  }
  const Names qkv = e.AddMany("split", 3, {projected}, std::move(parts));
  const Attrs first_axis = {{"axes", Wholes({0})}};
  Names past(2);
  if (!e.In("past").empty()) {
    past = e.AddMany("split", 2, {e.In("past")});
    for (Name& half : past) half = e.Add("squeeze", {half}, first_axis);
  }
  const Names results = Attend(e, qkv, e.In("mask_index"), past[0], past[1]);
  e.Give("output", results[0]);
  if (!e.Wants("present")) return;
  const Names halves = {e.Add("unsqueeze", {results[1]}, first_axis),
                        e.Add("unsqueeze", {results[2]}, first_axis)};
  e.Give("present", e.Add("concat", halves, {{"axis", Whole(0)}}));
}

void Attention(Expansion& e) {
  AttendToProjection(e, e.Add("gemm", {e.In("input"), e.In("weights"), e.In("bias")}));
}

void QAttention(Expansion& e) {
  const Name scale = e.Add("mul", {e.In("input_scale"), e.In("weight_scale")});
  const Name product = ScaledIntegerProduct(
      e, {e.In("input"), e.In("weight"), e.In("input_zero_point"), e.In("weight_zero_point")},
      scale);
  AttendToProjection(e, e.Plus(product, e.In("bias")));
}

void MultiHeadAttention(Expansion& e) {
  Names qkv = {e.In("query"), e.In("key"), e.In("value")};
  if (qkv[1].empty() || qkv[2].empty()) e.Lacks("packed keys and values");
  if (!e.In("bias").empty()) {
    qkv.push_back(e.In("bias"));
    qkv = e.AddMany(ProjectionBiasOp(), 3, qkv);
  }
  const Names results =
      Attend(e, qkv, e.In("key_padding_mask"), e.In("past_key"), e.In("past_value"));
  e.Give("output", results[0]);
  e.Give("present_key", results[1]);
  e.Give("present_value", results[2]);
}

// How many elements of a head the caches turn.
Name TurnedSize(Expansion& e) {
  return e.Add("mul", {e.SizeOf(e.In("cos_cache"), 1), e.Constant(2)});
}

Name Rotate(Expansion& e, Name x, Name positions, int64_t interleaved, Name heads, Name turned) {
  return e.Add("rotary_embedding", {x, e.In("cos_cache"), e.In("sin_cache"), positions,
                                    e.Constant(interleaved == 1 ? 1 : 0), heads, turned});
}

Name AsInt64(Expansion& e, Name x) { return e.Add("cast", {x}, {{"to", Word("int64")}}); }

void RotaryEmbedding(Expansion& e) {
  e.Only("is_packed_batching", 0);
  e.Only("scale", 1);
  const Name x = e.In("input");
  const Name length = e.SizeOf(x, -2);
  const int64_t turned = e.Integer("rotary_embedding_dim", 0);
  const int64_t given_heads = e.Integer("num_heads", 0);
  Name heads = e.Constant(given_heads);
  if (given_heads == 0 && turned == 0) {
    // Whole heads turn, so the caches tell their size.
    const Name of_one = e.Add("mul", {e.Add("mul", {e.SizeOf(x, 0), length}), TurnedSize(e)});
    heads = e.Add("div", {e.Add("size", {x}), e.Add("max", {of_one, e.Constant(1)})});
  }
  // A single number is the position of the first token.
  const Name ids = e.In("position_ids");
  const Name is_offset = AsInt64(e, e.Add("equal", {e.Add("size", {ids}), e.Constant(1)}));
  const Name positions = e.Plus(ids, e.Add("mul", {e.Positions(length), is_offset}));
  e.Give("output", Rotate(e, x, positions, e.Integer("interleaved", 0), heads, e.Constant(turned)));
}

Name ByHeads(Expansion& e, Name x, int64_t heads) {
  return e.Add("reshape", {x}, {{"shape", Wholes({0, 0, heads, -1})}});
}

Names GroupedProjections(Expansion& e, int64_t heads, int64_t kv_heads) {
  Names qkv = {e.In("query"), e.In("key"), e.In("value")};
  if (qkv[1].empty() != qkv[2].empty()) e.Fail("key and value must be given together");
  if (!qkv[1].empty()) return qkv;
  qkv = e.AddMany("split", 3, {ByHeads(e, qkv[0], heads + 2 * kv_heads)},
                  {{"axis", Whole(2)}, {"split", Wholes({heads, kv_heads, kv_heads})}});
  for (Name& x : qkv) x = e.Add("reshape", {x}, {{"shape", Wholes({0, 0, -1})}});
  return qkv;
}

// The past, lengthened to `total` if it is shorter, with each row's new entries from its start.
Name Cached(Expansion& e, Name past, Name fresh, int64_t heads, Name starts, Name total) {
  fresh = e.Add("transpose", {ByHeads(e, fresh, heads)}, {{"perm", Wholes({0, 2, 1, 3})}});
  if (past.empty()) return fresh;
  const Name missing = e.Add("max", {e.Add("sub", {total, e.SizeOf(past, 2)}), e.Constant(0)});
  const Name none_and_one = e.Add("range", {e.Constant(0), e.Constant(2), e.Constant(1)});
  const Name room =
      e.Add("pad", {past, e.Add("mul", {none_and_one, missing})}, {{"axes", Wholes({2})}});
  return e.Add("tensor_scatter", {room, fresh, starts});
}

void GroupQueryAttention(Expansion& e) {
  e.Only("causal", 1);
  for (const std::string_view name : {"qk_output", "sliding_window_cache", "kv_cache_bit_width"}) {
    e.Only(name, 0);
  }
  if (e.Integer("smooth_softmax", 0) == 1) e.Lacks("smooth_softmax");
  for (const std::string_view name : {"k_quant_type", "v_quant_type"}) {
    if (const std::string_view kind = e.Text(name); !kind.empty() && kind != "NONE") e.Lacks(name);
  }
  e.Take("qk_norm_epsilon");  // It is for inputs that are refused.
  const int64_t heads = e.Count("num_heads");
  const int64_t kv_heads = e.Count("kv_num_heads");
  Names qkv = GroupedProjections(e, heads, kv_heads);

  // A first prompt starts at 0 whatever seqlens_k says, since its padding is on the right.
  const Name length = e.SizeOf(e.In("query"), 1);
  const Name total = e.Add("squeeze", {AsInt64(e, e.In("total_sequence_length"))});
  const Name last = e.Add("reshape", {AsInt64(e, e.In("seqlens_k"))}, {{"shape", Wholes({-1})}});
  const Name is_first = e.Add("equal", {length, total});
  const Name after_past = e.Add("sub", {e.Plus(last, e.Constant(1)), length});
  const Name starts = e.Add("where", {is_first, e.Constant(0), after_past});

  const int64_t interleaved = e.Integer("rotary_interleaved", 0);
  const Name ids = e.In("position_ids");
  const Name cos = e.In("cos_cache");
  const Name sin = e.In("sin_cache");
  if (e.Integer("do_rotary", 0) == 1) {
    if (cos.empty() || sin.empty()) return e.Fail("do_rotary needs cos_cache and sin_cache");
    const Name column = e.Add("unsqueeze", {starts}, {{"axes", Wholes({1})}});
    Name positions = e.Plus(column, e.Positions(length));
    if (!ids.empty()) {
      // A first prompt counts on from the first of them.
      const Name flat = e.Add("reshape", {ids}, {{"shape", Wholes({-1})}});
      const Name counted = e.Plus(e.Add("gather", {flat, e.Constant(0)}), e.Positions(length));
      positions = e.Add("where", {is_first, counted, ids});
    }
    qkv[0] = Rotate(e, qkv[0], positions, interleaved, e.Constant(heads), TurnedSize(e));
    qkv[1] = Rotate(e, qkv[1], positions, interleaved, e.Constant(kv_heads), TurnedSize(e));
  }
  if (e.In("past_key").empty() != e.In("past_value").empty()) {
    e.Fail("past_key and past_value must be given together");
  }
  const Name keys = Cached(e, e.In("past_key"), qkv[1], kv_heads, starts, total);
  const Name values = Cached(e, e.In("past_value"), qkv[2], kv_heads, starts, total);

  Attrs attrs = HeadsAndScale(e, heads, kv_heads);
  attrs.emplace_back("is_causal", Whole(1));
  attrs.emplace_back("softcap", Number(e.Real("softcap", 0)));
  // The window counts the query's own key.
  const int64_t window = e.Integer("local_window_size", -1);
  if (window == 0) e.Fail("local_window_size is 0, but must be 1 or more, or -1 for no window");
  if (window > 0) attrs.emplace_back("left_window_size", Whole(window - 1));
  const Names inputs = {
      qkv[0], keys, values, e.In("attention_bias"), "", "", e.Plus(starts, length)};
  e.Give("output", e.Add("attention", inputs, std::move(attrs)));
  e.Give("present_key", keys);
  e.Give("present_value", values);
}

constexpr auto kRules = std::to_array<ContribRule>({
    {"Attention", "input weights bias? mask_index? past? attention_bias? past_sequence_length?",
     "output present", Attention},
    {"GroupQueryAttention",
     "query key? value? past_key? past_value? seqlens_k total_sequence_length cos_cache? "
     "sin_cache? position_ids? attention_bias? head_sink? k_scale? v_scale? q_norm_weight? "
     "k_norm_weight?",
     "output present_key present_value output_qk", GroupQueryAttention},
    {"MultiHeadAttention",
     "query key? value? bias? key_padding_mask? attention_bias? past_key? past_value? "
     "past_sequence_length? cache_indirection?",
     "output present_key present_value qk", MultiHeadAttention},
    {"QAttention",
     "input weight bias input_scale weight_scale mask_index? input_zero_point? weight_zero_point? "
     "past?",
     "output present", QAttention},
    {"RotaryEmbedding", "input position_ids cos_cache sin_cache", "output", RotaryEmbedding},
});

}  // namespace

absl::Span<const ContribRule> AttentionRules() { return kRules; }

}  // namespace tensord::onnx
