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

// The codes of each byte, lowest first, along a new last axis.
View Codes(Builder& b, const View& bytes, int64_t bits) {
  const View each = Unsqueeze(b, bytes, bytes.rank());
  if (bits == 8) return each;
  const View shifts =
      Cast(b, bits == 4 ? b.AddInts({0, 4}) : b.AddInts({0, 2, 4, 6}), DType::kUInt8);
  const View shifted = Apply(b, MapOp::kShiftRight, {each, shifts});
  return Apply(b, MapOp::kFmod, {shifted, bits == 4 ? 16.0 : 4.0});
}

// The input `name`, however it is cut into axes, as `shape`.
absl::StatusOr<View> InputAs(Builder& b, const Args& args, std::string_view name,
                             const Shape& shape) {
  const View& x = args.Input(name);
  if (x.size() == Product(shape, 0, static_cast<int>(shape.size()))) return Reshape(b, x, shape);
  return Invalid(name, " has shape ", FormatDims(x.shape), ", but N, K, block_size and bits ",
                 "need as many elements as ", FormatDims(shape));
}

// One element-wise pass over the weight, which keeps it within what is computed at load.
absl::StatusOr<Views> DequantizeBlocks(Builder& b, const Args& args) {
  const int64_t n = args.Int("n");
  const int64_t blocks = args.Int("blocks");
  const int64_t bits = args.Int("bits");
  const int64_t per_byte = 8 / bits;
  TD_ASSIGN_OR_RETURN(const View bytes,
                      InputAs(b, args, "b", {n, blocks, args.Int("block_size") / per_byte}));
  TD_ASSIGN_OR_RETURN(const View scales, InputAs(b, args, "scales", {n, blocks, 1, 1}));
  View zero = b.AddScalar(DType::kFloat32, 1 << (bits - 1));
  if (args.Has("zero_points") && args.Input("zero_points").dtype == DType::kUInt8) {
    TD_ASSIGN_OR_RETURN(zero,
                        InputAs(b, args, "zero_points", {n, (blocks + per_byte - 1) / per_byte}));
    const View rows = MergeAxes(b, Codes(b, zero, bits), 1, 3);
    TD_RETURN_IF_ERROR(b.status());
    zero = Reshape(b, SliceView(rows, 1, 0, blocks), scales.shape);
  } else if (args.Has("zero_points")) {
    TD_ASSIGN_OR_RETURN(zero, InputAs(b, args, "zero_points", scales.shape));
  }
  zero = Cast(b, zero, DType::kFloat32);
  const View wide_scales = Widen(b, scales);
  const View centered = Sub(b, Cast(b, Codes(b, bytes, bits), DType::kFloat32), zero);
  return Views{MergeAxes(b, Cast(b, Mul(b, centered, wide_scales), scales.dtype), 1, 4)};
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

const Schema& DequantizeBlocksOp() {
  static const Schema& schema =
      (new Schema("dequantize_blocks", "", DequantizeBlocks))
          ->Input("b", {DType::kUInt8}, "")
          .Input("scales", {DType::kFloat32, DType::kFloat16, DType::kBFloat16}, "")
          .Input("zero_points", kFloatTypes | DTypeSet{DType::kUInt8}, "")
          .Optional()
          .Attr("n", Kind::kInt, "")
          .Attr("blocks", Kind::kInt, "")
          .Attr("block_size", Kind::kInt, "")
          .Attr("bits", Kind::kInt, "");
  return schema;
}

}  // namespace tensord
