#include "kernels/ops/contrib.h"

#include "kernels/graph/args.h"
#include "kernels/graph/lower/map.h"
#include "kernels/graph/lower/views.h"
#include "kernels/tensor/error.h"

namespace tensord {
namespace {

// Of [batch, length, hidden] and of [batch, heads, length, size] alike.
absl::StatusOr<int64_t> LengthOf(const Args& args, std::string_view name) {
  if (!args.Has(name)) return 0;
  const View& x = args.Input(name);
  if (x.rank() == 3 || x.rank() == 4) return x.shape[x.rank() - 2];
  return Invalid(name, " has shape ", FormatDims(x.shape), ", but must have 3 or 4 axes");
}

// [batch, 1, 1, keys]: whether a key lies before its row's end and, if there are any, from its
// start.
View WithinBounds(Builder& b, const View& bounds, int64_t batch, int64_t keys) {
  const View key = Iota(b, DType::kInt64, keys);
  const auto part = [&](int64_t first) {
    return Reshape(b, Cast(b, SliceView(bounds, 0, first, batch), DType::kInt64), {batch, 1, 1, 1});
  };
  const View before_end = Less(b, key, part(0));
  return bounds.size() == batch ? before_end : And(b, before_end, LessEqual(b, part(batch), key));
}

absl::StatusOr<Views> MaskBias(Builder& b, const Args& args) {
  TD_ASSIGN_OR_RETURN(const int64_t queries, LengthOf(args, "query"));
  TD_ASSIGN_OR_RETURN(const int64_t fresh, LengthOf(args, "key"));
  TD_ASSIGN_OR_RETURN(const int64_t past, LengthOf(args, "past_key"));
  // Only the sizes of empty tensors can come near overflow.
  const int64_t keys = std::min(fresh, INT64_MAX - past) + past;
  const View& mask = args.Input("mask");
  const View& query = args.Input("query");
  const int64_t batch = query.shape[0];
  View visible;
  if (mask.rank() == 1 && (mask.size() == batch || mask.size() - batch == batch)) {
    visible = WithinBounds(b, mask, batch, keys);
  } else if (mask.shape == Shape{batch, keys} || mask.shape == Shape{batch, queries, keys}) {
    const Shape shape = {batch, 1, mask.rank() == 3 ? queries : 1, keys};
    visible = Less(b, 0.0, Reshape(b, mask, shape));
  } else if (mask.shape == Shape{batch, 1} || mask.shape == Shape{1, 1}) {
    // It would add the same to all the scores of a row.
    return Views{Full(b, query.dtype, {keys}, 0)};
  } else {
    return Invalid("the mask has shape ", FormatDims(mask.shape), ", but must be [", batch,
                   "] (lengths), twice that (ends, then starts), [", batch, ",", keys, "] or [",
                   batch, ",", queries, ",", keys, "]");
  }
  return Views{Where(b, visible, 0.0, b.AddScalar(query.dtype, args.Float("mask_filter_value")))};
}

absl::StatusOr<Views> ProjectionBias(Builder& b, const Args& args) {
  Views parts = {args.Input("query"), args.Input("key"), args.Input("value")};
  const View& bias = args.Input("bias");
  int64_t taken = 0;
  bool fits = bias.rank() == 1;
  for (View& x : parts) {
    fits = fits && (x.rank() == 3 || x.rank() == 4);
    if (!fits) break;
    const int64_t width = x.rank() == 3 ? x.shape[2] : Product(Shape{x.shape[1], x.shape[3]}, 0, 2);
    fits = width <= bias.size() - taken;
    if (!fits) break;
    // Keys and values that come by heads are an earlier run's, and have had their bias.
    if (x.rank() == 3) x = Add(b, x, SliceView(bias, 0, taken, width));
    taken += width;
  }
  if (fits && taken == bias.size()) return parts;
  return Invalid("bias has shape ", FormatDims(bias.shape), ", but must be flat, and as long as ",
                 "the hidden sizes of query ", FormatDims(parts[0].shape), ", key ",
                 FormatDims(parts[1].shape), " and value ", FormatDims(parts[2].shape),
                 " together");
}

}  // namespace

const Schema& MaskBiasOp() {
  static const Schema& schema = (new Schema("mask_bias", "", MaskBias))
                                    ->Index("mask", "")
                                    .Input("query", kFloatTypes, "")
                                    .ShapeOnly()
                                    .Input("key", kFloatTypes, "")
                                    .ShapeOnly()
                                    .Input("past_key", kFloatTypes, "")
                                    .ShapeOnly()
                                    .Optional()
                                    .Attr("mask_filter_value", Kind::kFloat, -10000.0, "");
  return schema;
}

const Schema& ProjectionBiasOp() {
  static const Schema& schema = (new Schema("projection_bias", "", ProjectionBias))
                                    ->Input("query", kFloatTypes, "")
                                    .InputLike("key", "query", "")
                                    .InputLike("value", "query", "")
                                    .InputLike("bias", "query", "")
                                    .Outputs({"query", "key", "value"}, 3);
  return schema;
}

}  // namespace tensord
