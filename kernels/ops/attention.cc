// Attention and rotary position embedding.
#include "kernels/graph/primitives/attention.h"

#include <algorithm>
#include <cmath>

#include "kernels/graph/lower/check.h"
#include "kernels/graph/lower/map.h"
#include "kernels/graph/lower/matmul.h"
#include "kernels/graph/lower/movement.h"
#include "kernels/graph/lower/reduce.h"
#include "kernels/graph/lower/views.h"
#include "kernels/graph/registry.h"
#include "kernels/ops/checks.h"
#include "kernels/ops/ops.h"

namespace tensord {
namespace {

// The input `name` as [batch, heads, length, size]. With three axes, `heads` names the attribute
// that splits the last.
absl::StatusOr<View> ByHeads(Builder& b, const Args& args, std::string_view name,
                             std::string_view heads) {
  const View& x = args.Input(name);
  const int64_t count = args.Has(heads) ? args.Int(heads) : 0;
  if (x.rank() == 4 && (count == 0 || count == x.shape[1])) return x;
  if (x.rank() == 3 && count > 0 && x.shape[2] % count == 0) {
    return SwapAxes(Reshape(b, x, {x.shape[0], x.shape[1], count, x.shape[2] / count}), 1, 2);
  }
  return Invalid(name, " has shape ", FormatDims(x.shape), " and ", heads, " is ",
                 args.Has(heads) ? absl::StrCat(count) : "not given",
                 ", but it must be [batch, heads, length, size], or [batch, length, heads * size] ",
                 "with ", heads);
}

// [batch, length, heads, size] as [batch, length, heads * size].
View JoinHeads(Builder& b, const View& x) { return MergeAxes(b, x, 2, 4); }

// Attention's arguments, checked.
struct Problem {
  Shape ScoreShape() const { return {q.shape[0], q.shape[1], q.shape[2], k.shape[2]}; }

  View q;
  View k;  // These two begin with the past.
  View v;
  std::optional<View> mask;  // Of rank 4, and perhaps with fewer keys than k.
  std::optional<View> lengths;
  Attention op;
  double scale = 1;
  double softcap = 0;
};

absl::Status ReadHeads(Builder& b, const Args& args, Problem& p) {
  TD_ASSIGN_OR_RETURN(p.q, ByHeads(b, args, "q", "q_num_heads"));
  TD_ASSIGN_OR_RETURN(p.k, ByHeads(b, args, "k", "kv_num_heads"));
  TD_ASSIGN_OR_RETURN(p.v, ByHeads(b, args, "v", "kv_num_heads"));
  const Shape &q = p.q.shape, &k = p.k.shape, &v = p.v.shape;
  if (k[0] != q[0] || k[3] != q[3] || Dims(v).first(3) != Dims(k).first(3) ||
      (k[1] == 0 ? q[1] != 0 : q[1] % k[1] != 0)) {
    return Invalid("as [batch, heads, length, size], q is ", FormatDims(q), ", k ", FormatDims(k),
                   " and v ", FormatDims(v), ", but k must have q's batch and size and a divisor ",
                   "of its heads, and v may differ from k only in size");
  }
  return b.status();
}

absl::Status JoinPast(Builder& b, const Args& args, Problem& p) {
  if (args.Has("past_key") != args.Has("past_value")) {
    return Invalid("past_key and past_value must be given together");
  }
  if (!args.Has("past_key")) return absl::OkStatus();
  if (args.Has("nonpad_kv_seqlen")) {
    return Invalid("nonpad_kv_seqlen is for a k and v that hold the whole cache; leave out either ",
                   "it or past_key and past_value");
  }
  const View& past_key = args.Input("past_key");
  p.op.offset = past_key.rank() == 4 ? past_key.shape[2] : 0;
  for (const auto& [name, present] : {std::pair("past_key", &p.k), std::pair("past_value", &p.v)}) {
    const View& past = args.Input(name);
    Shape wanted = present->shape;
    wanted[2] = p.op.offset;
    if (past.shape != wanted) {
      return Invalid(name, " has shape ", FormatDims(past.shape), ", but must be [", wanted[0], ",",
                     wanted[1], ",past,", wanted[3], "], with one length for keys and values");
    }
    *present = Concat(b, {past, *present}, 2);
  }
  return b.status();
}

absl::Status ReadMask(Builder& b, const Args& args, Problem& p) {
  if (!args.Has("attn_mask")) return absl::OkStatus();
  View mask = args.Input("attn_mask");
  Shape shape = p.ScoreShape();
  if (mask.rank() > 0) shape[3] = std::min(shape[3], mask.shape.back());
  if (BroadcastShapes(mask.shape, shape) != shape) {
    return Invalid("attn_mask has shape ", FormatDims(mask.shape), ", but must broadcast to ",
                   FormatDims(p.ScoreShape()), ", which is [batch, heads, queries, keys]");
  }
  if (mask.rank() == 0) mask = BroadcastTo(b, mask, {shape[3]});
  while (mask.rank() < 4) mask = Unsqueeze(b, mask, 0);
  p.mask = mask;
  return b.status();
}

absl::Status ReadVisibility(Builder& b, const Args& args, Problem& p) {
  constexpr int64_t kFarthest = int64_t{1} << 61;
  for (const auto& [name, side] :
       {std::pair("left_window_size", &p.op.left), std::pair("right_window_size", &p.op.right)}) {
    if (args.Int(name) < -1) {
      return Invalid(name, " is ", args.Int(name), ", but must be 0 or more, or -1 for no bound");
    }
    *side = args.Int(name) >= kFarthest ? -1 : args.Int(name);
  }
  if (args.Bool("is_causal")) p.op.right = 0;
  if (!args.Has("nonpad_kv_seqlen")) return absl::OkStatus();
  const Named lengths = NamedInput(args, "nonpad_kv_seqlen");
  if (lengths.view.shape != Shape{p.q.shape[0]}) {
    return Invalid("nonpad_kv_seqlen has shape ", FormatDims(lengths.view.shape), ", but must be [",
                   p.q.shape[0], "]: one for each of the batch");
  }
  const View checked = RequireRange(b, lengths, {.lowest = 0, .highest = p.k.shape[2]},
                                    absl::StrCat("k has room for 0 to ", p.k.shape[2], " keys"));
  p.lengths = Cast(b, checked, DType::kInt64);
  return b.status();
}

// By the primitive. Gives [batch, heads, queries, width].
View AttendInBlocks(Builder& b, Problem p, bool heads_inside) {
  const DType dtype = p.q.dtype == p.v.dtype ? p.q.dtype : DType::kFloat32;
  Step step = {.primitive = p.op};
  for (View x : {p.q, p.k, p.v}) {
    if (p.mask && !step.inputs.empty()) x = SliceView(x, 2, 0, p.mask->shape[3]);
    x = Cast(b, x, dtype);
    step.inputs.push_back(x.strides[3] == 1 ? x : Dense(b, x));
  }
  Shape shape = p.ScoreShape();
  if (p.mask) {
    shape[3] = p.mask->shape[3];
    const View mask = p.mask->dtype == DType::kBool ? *p.mask : Cast(b, *p.mask, dtype);
    step.inputs.push_back(BroadcastTo(b, mask, shape));
  }
  if (p.lengths) step.inputs.push_back(*p.lengths);
  const size_t scores = Product(shape, 0, 4);
  shape[3] = p.v.shape[3];
  if (heads_inside) std::swap(shape[1], shape[2]);
  View y = b.NewValue(dtype, shape);
  if (!b.ok()) return y;
  p.op.scale = static_cast<float>(p.scale);
  p.op.softcap = static_cast<float>(p.softcap);
  p.op.has_mask = p.mask.has_value();
  p.op.has_lengths = p.lengths.has_value();
  p.op.heads_inside = heads_inside;
  step.primitive = p.op;
  step.outputs = {y};
  step.work_bytes = ContractionWork(step, SaturatingMul(scores, p.q.shape[3] + shape[3] + 32));
  b.Emit(std::move(step));
  y = Cast(b, y, p.q.dtype);
  return heads_inside ? SwapAxes(y, 1, 2) : y;
}

// What is added to the scores, -inf for a hidden key. It broadcasts to them, and has rank 4.
View BiasOf(Builder& b, const Problem& p, DType dtype) {
  const int64_t queries = p.q.shape[2];
  const int64_t keys = p.k.shape[2];
  const View hidden = b.AddScalar(dtype, -INFINITY);
  View bias = Full(b, dtype, {1, 1, 1, keys}, 0);
  if (p.mask) {
    bias = p.mask->dtype == DType::kBool ? Where(b, *p.mask, 0.0, hidden) : Cast(b, *p.mask, dtype);
    bias = Pad(b, bias, {0, 0, 0, 0}, {0, 0, 0, keys - bias.shape[3]}, hidden);
  }
  const auto integer = [&](int64_t value) { return b.AddInts({value}); };
  const View key = Iota(b, DType::kInt64, keys);
  View offset = integer(p.op.offset);
  if (p.lengths) {
    const View lengths = Reshape(b, *p.lengths, {p.q.shape[0], 1, 1, 1});
    bias = Where(b, Less(b, key, lengths), bias, hidden);
    offset = Sub(b, lengths, integer(queries));
  }
  const View at = Add(b, Unsqueeze(b, Iota(b, DType::kInt64, queries), 1), offset);
  if (p.op.left >= 0) {
    bias = Where(b, LessEqual(b, Sub(b, at, integer(p.op.left)), key), bias, hidden);
  }
  if (p.op.right >= 0) {
    bias = Where(b, LessEqual(b, key, Add(b, at, integer(p.op.right))), bias, hidden);
  }
  return bias;
}

// x [batch, heads, queries, k] times y [batch, kv_heads, k, n].
View MultiplyByGroups(Builder& b, const View& x, const View& y) {
  const Shape& s = x.shape;
  const int64_t groups = y.shape[1];
  const View split = Reshape(b, x, {s[0], groups, groups == 0 ? 0 : s[1] / groups, s[2], s[3]});
  return Reshape(b, MatMul(b, split, Unsqueeze(b, y, 2)), {s[0], s[1], s[2], y.shape[3]});
}

// With all the scores in memory, in `dtype`. Gives the result, and the scores after that `stage`.
std::pair<View, View> AttendByFormula(Builder& b, const Problem& p, DType dtype, int64_t stage) {
  Views stages;
  const View q = Mul(b, Cast(b, p.q, dtype), p.scale);
  View scores = MultiplyByGroups(b, q, SwapAxes(Cast(b, p.k, dtype), 2, 3));
  stages.push_back(scores);
  if (p.softcap > 0)
    scores = Mul(b, Apply(b, MapOp::kTanh, {Div(b, scores, p.softcap)}), p.softcap);
  stages.push_back(scores);
  const View bias = BiasOf(b, p, dtype);
  scores = Where(b, Equal(b, bias, -INFINITY), bias, Add(b, scores, bias));
  stages.push_back(scores);
  if (b.ok() && scores.size() > 0) {
    const View top = Reduce(b, FoldOp::kMax, scores, {3}, /*keep=*/true);
    scores = Where(b, Equal(b, top, -INFINITY), 0.0, Softmax(b, scores, 3));
  }
  stages.push_back(scores);
  const View y = MultiplyByGroups(b, scores, Cast(b, p.v, dtype));
  return {Cast(b, y, p.q.dtype), Cast(b, stages[stage], p.q.dtype)};
}

absl::StatusOr<Views> LowerAttention(Builder& b, const Args& args) {
  Problem p;
  for (const auto read : {ReadHeads, JoinPast, ReadMask, ReadVisibility}) {
    TD_RETURN_IF_ERROR(read(b, args, p));
  }
  const int64_t stage = args.Int("qk_matmul_output_mode");
  if (stage < 0 || stage > 3) {
    return Invalid("qk_matmul_output_mode is ", stage, ", but must be from 0 to 3");
  }
  const DType precision =
      args.Has("softmax_precision") ? args.Type("softmax_precision") : p.q.dtype;
  if (!kFloatTypes.contains(precision)) {
    return Invalid("softmax_precision is ", precision, ", but must be a float dtype");
  }
  p.scale = args.Has("scale") ? args.Float("scale")
                              : 1 / std::sqrt(std::max(1.0, static_cast<double>(p.q.shape[3])));
  p.softcap = args.Float("softcap");

  const bool is_flat = args.Input("q").rank() == 3;
  const bool is_wide =
      p.q.dtype == DType::kFloat64 || p.v.dtype == DType::kFloat64 || precision == DType::kFloat64;
  const bool wants_scores = args.Wants(3);
  const Shape shape = {p.q.shape[0], p.q.shape[1], p.q.shape[2], p.v.shape[3]};
  View y = Full(b, p.q.dtype, shape, 0);
  TD_RETURN_IF_ERROR(b.status());
  const bool has_work = y.size() > 0 && (p.mask ? p.mask->shape[3] : p.k.shape[2]) > 0;
  View scores;
  if (wants_scores && Product(p.ScoreShape(), 0, 4) == 0) {
    scores = Full(b, p.q.dtype, p.ScoreShape(), 0);
  } else if (wants_scores || (has_work && (is_wide || p.q.size() == 0))) {
    std::tie(y, scores) = AttendByFormula(b, p, is_wide ? DType::kFloat64 : DType::kFloat32, stage);
  } else if (has_work) {
    y = AttendInBlocks(b, p, is_flat);
  }
  Views results = {is_flat ? JoinHeads(b, SwapAxes(y, 1, 2)) : y, p.k, p.v};
  if (wants_scores) results.push_back(scores);
  return results;
}

// The rows of cos_cache or sin_cache for each token, as [batch or 1, length or 1, half].
absl::StatusOr<View> AnglesOf(Builder& b, const Args& args, std::string_view name, Dims wanted) {
  View cache = args.Input(name);
  const bool by_ids = args.Has("position_ids");
  if (cache.rank() != (by_ids ? 2 : 3) || cache.shape.back() != wanted[2]) {
    return Invalid(name, " has shape ", FormatDims(cache.shape), ", but must be ",
                   by_ids ? "[positions," : "[batch,length,", wanted[2], "] ",
                   by_ids ? "with" : "without", " position_ids");
  }
  if (by_ids) {
    const Named ids = NamedInput(args, "position_ids");
    if (ids.view.rank() != 2) {
      return Invalid("position_ids has shape ", FormatDims(ids.view.shape),
                     ", but must be [batch, length]");
    }
    const View rows = RequireIndices(b, ids, cache.shape[0], /*from_end=*/false,
                                     absl::StrCat("axis 0 of ", name));
    cache = Take(b, cache, rows, 0);
    TD_RETURN_IF_ERROR(b.status());
  }
  if (BroadcastShapes(cache.shape, wanted) != Shape(wanted.begin(), wanted.end())) {
    return Invalid(by_ids ? "position_ids" : name, " is for ",
                   FormatDims(Dims(cache.shape).first(2)), " tokens, but x has ",
                   FormatDims(wanted.first(2)));
  }
  return cache;
}

absl::StatusOr<Views> LowerRotaryEmbedding(Builder& b, const Args& args) {
  TD_ASSIGN_OR_RETURN(View x, ByHeads(b, args, "x", "num_heads"));
  const int64_t size = x.shape[3];
  const int64_t given = args.Int("rotary_embedding_dim");
  const int64_t turned = given == 0 ? size : given;
  if (turned < 0 || turned > size || turned % 2 != 0) {
    return Invalid("it would turn ", turned,
                   " elements of each head, but rotary_embedding_dim must ",
                   "be even and at most the head's size, ", size);
  }
  const int64_t half = turned / 2;
  const Shape tokens = {x.shape[0], x.shape[2], half};
  TD_ASSIGN_OR_RETURN(View cos, AnglesOf(b, args, "cos_cache", tokens));
  TD_ASSIGN_OR_RETURN(View sin, AnglesOf(b, args, "sin_cache", tokens));
  if (x.size() == 0) return Views{args.Input("x")};

  // In the order of the result's axes, so that only the last is rearranged.
  const bool is_flat = args.Input("x").rank() == 3;
  if (is_flat) x = SwapAxes(x, 1, 2);
  cos = Unsqueeze(b, Widen(b, cos), is_flat ? 2 : 1);
  sin = Unsqueeze(b, Widen(b, sin), is_flat ? 2 : 1);
  const bool interleaved = args.Bool("interleaved");
  const View first = Widen(b, SliceView(x, 3, 0, half, interleaved ? 2 : 1));
  const View second = Widen(b, SliceView(x, 3, interleaved ? 1 : half, half, interleaved ? 2 : 1));
  const auto mixed = [&](MapOp op, const View& of_first, const View& of_second) {
    const View part = Mul(b, of_first, first);
    return Cast(b, Apply(b, op, {part, Mul(b, of_second, second)}), x.dtype);
  };
  Views parts = {mixed(MapOp::kSub, cos, sin), mixed(MapOp::kAdd, sin, cos)};
  if (interleaved) {
    parts = {
        MergeAxes(b, Concat(b, {Unsqueeze(b, parts[0], 4), Unsqueeze(b, parts[1], 4)}, 4), 3, 5)};
  }
  if (turned < size) parts.push_back(SliceView(x, 3, turned, size - turned));
  const View y = Concat(b, parts, 3);
  return Views{is_flat ? JoinHeads(b, y) : y};
}

}  // namespace

void AddAttentionOps(Registry& ops) {
  ops.Add(
         "attention",
         "softmax(scale * q k^T + mask) v for each head. Several heads of q may share one of k and "
         "v. A query that sees no key gives zeros. It works in float32 on blocks of keys, and "
         "holds "
         "all the scores at once only for float64 or if qk_matmul_output is asked for. present_key "
         "and present_value are the past followed by k and v.",
         LowerAttention)
      .Input("q", kFloatTypes, "[batch, heads, queries, size], or [batch, queries, heads * size].")
      .AlsoCalled({"x"})
      .InputLike("k", "q", "[batch, kv_heads, keys, size], or [batch, keys, kv_heads * size].")
      .Input("v", kFloatTypes, "As k, with a size of its own.")
      .Input("attn_mask", kAnyType,
             "Broadcasts to [batch, heads, queries, past + keys], but for its last axis: keys past "
             "the end of that are hidden. false hides a key; numbers are added to the scores.")
      .Optional()
      .InputLike("past_key", "q", "[batch, kv_heads, past, size].")
      .Optional()
      .InputLike("past_value", "v", "[batch, kv_heads, past, v's size].")
      .Optional()
      .Index("nonpad_kv_seqlen",
             "[batch]: how many keys are in use, the last of which are the queries' own. Not with "
             "past_key.")
      .Optional()
      .Attr("is_causal", Kind::kBool, false,
            "Hide the keys after a query's own position, which counts on from the past.")
      .Attr("left_window_size", Kind::kInt, -1.0,
            "How many keys a query sees before its position; -1 for all.")
      .Attr("right_window_size", Kind::kInt, -1.0,
            "How many keys a query sees after its position; -1 for all.")
      .Attr("q_num_heads", Kind::kInt, "Needed if q has three axes.")
      .Attr("kv_num_heads", Kind::kInt, "Needed if k and v have three axes.")
      .Attr("scale", Kind::kFloat, "1 / sqrt(size) by default.")
      .Attr("softcap", Kind::kFloat, 0.0,
            "If positive, a score s becomes softcap * tanh(s / softcap) before the mask.")
      .Attr("softmax_precision", Kind::kDType, "The least precision to work in.")
      .Attr("qk_matmul_output_mode", Kind::kInt, 0.0,
            "What qk_matmul_output holds: 0 the scaled scores, 1 those after softcap, 2 after the "
            "mask too, 3 the softmax.")
      .Outputs({"y", "present_key", "present_value", "qk_matmul_output"}, 1)
      .Example(R"({"inputs": [{"dtype": "float32", "values": [[[[1, 0], [0, 1]]]]},
                              {"dtype": "float32", "values": [[[[1, 0], [0, 1]]]]},
                              {"dtype": "float32", "values": [[[[1, 2], [3, 4]]]]}],
                   "attrs": {"is_causal": true}})");

  ops.Add("rotary_embedding",
          "Turns pairs of each head's elements by angles that depend on the token's position: (a, "
          "b) "
          "becomes (a cos - b sin, a sin + b cos).",
          LowerRotaryEmbedding)
      .Input("x", kFloatTypes, "[batch, heads, length, size], or [batch, length, heads * size].")
      .InputLike("cos_cache", "x",
                 "[positions, pairs] with position_ids, or else [batch, length, pairs].")
      .InputLike("sin_cache", "x", "As cos_cache.")
      .Index("position_ids", "[batch, length]: each token's row of the caches.")
      .Optional()
      .Attr("interleaved", Kind::kBool, false,
            "Pair neighbours, rather than the first half with the second.")
      .Attr("num_heads", Kind::kInt, "Needed if x has three axes.")
      .Attr("rotary_embedding_dim", Kind::kInt, 0.0,
            "How many of a head's first elements turn; 0 for all.")
      .Example(R"({"inputs": [{"dtype": "float32", "values": [[[[1, 2], [3, 4]]]]},
                              {"dtype": "float32", "values": [[1], [0]]},
                              {"dtype": "float32", "values": [[0], [1]]},
                              {"dtype": "int64", "values": [[0, 1]]}]})");
}

}  // namespace tensord
