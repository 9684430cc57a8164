// Operators that reduce sliding windows, and those that spread windows out again.
#include "kernels/graph/primitives/pooling.h"

#include <limits>

#include "kernels/graph/lower/check.h"
#include "kernels/graph/lower/layout.h"
#include "kernels/graph/lower/map.h"
#include "kernels/graph/lower/movement.h"
#include "kernels/graph/lower/reduce.h"
#include "kernels/graph/primitives/channels_last.h"
#include "kernels/ops/checks.h"
#include "kernels/ops/ops.h"
#include "kernels/ops/spatial.h"
#include "kernels/ops/windows.h"

namespace tensord {
namespace {

Slide StillAxis(int64_t size) { return {.size = size, .count = size}; }

absl::StatusOr<Window> PoolWindow(const Args& args) {
  TD_ASSIGN_OR_RETURN(const Dims spatial, SpatialSizes(args.Input("x")));
  return ReadWindow(args, spatial, {}, args.Bool("ceil_mode"));
}

// Over all the spatial axes, which stay with size 1.
View ReducePlanes(Builder& b, FoldOp op, const View& x) {
  Shape axes;
  for (int axis = 2; axis < x.rank(); ++axis) axes.push_back(axis);
  return axes.empty() ? x : Reduce(b, op, x, axes, true);
}

bool IsWholePlane(const View& x, const Window& window) {
  for (int i = 0; i + 2 < x.rank(); ++i) {
    if (window.output[i] != 1 || window.kernel[i] != x.shape[i + 2] || window.pads_before[i] != 0 ||
        window.dilations[i] != 1) {
      return false;
    }
  }
  return true;
}

double OfNothing(Pooling pooling) {
  if (pooling == Pooling::kMax) return -std::numeric_limits<double>::infinity();
  return pooling == Pooling::kMean ? std::numeric_limits<double>::quiet_NaN() : 0;
}

View PoolChannelsLast(Builder& b, Pooling pooling, const View& x, const Window& window) {
  const PoolWindows op = {.pooling = pooling,
                          .planes = x.shape[0],
                          .rows = SlideOf(window, 0, x.shape[2]),
                          .columns = SlideOf(window, 1, x.shape[3])};
  const View y = b.NewValue(x.dtype, {op.planes, op.rows.count, op.columns.count, x.shape[1]});
  b.Emit({.primitive = PoolChannels{op},
          .inputs = {Dense(b, ToChannelsLast(x))},
          .outputs = {y},
          .work_bytes = std::min(SaturatingMul(y.size(), op.cost()), size_t{1} << 50)});
  return FromChannelsLast(y);
}

// Pools float32 or float64, the last axes first, so that the first maximum is the first in
// row-major order. Sets `*indices`, unless that is null.
View PoolAxes(Builder& b, Pooling pooling, View x, const Window& window, View* indices = nullptr) {
  const Shape result = ImageShape(x.shape[0], x.shape[1], window.output);
  if (x.size() == 0 || HoldsNothing(result)) {
    if (indices != nullptr) *indices = Full(b, DType::kInt64, result, -1);
    return Full(b, x.dtype, result, OfNothing(pooling));
  }
  if (indices == nullptr && IsWholePlane(x, window)) {
    if (pooling == Pooling::kMax) return ReducePlanes(b, FoldOp::kMax, x);
    return ReducePlanes(b, pooling == Pooling::kSum ? FoldOp::kSum : FoldOp::kMean, x);
  }
  if (indices == nullptr && x.dtype == DType::kFloat32 && KeepsChannelsLast(x) &&
      Product(window.kernel, 0, 2) <= PoolChannels::kMostTaps) {
    return PoolChannelsLast(b, pooling, x, window);
  }
  const int last = x.rank() - 1;
  for (int axis = last; axis >= 2 && b.ok(); --axis) {
    const bool first_pass = axis == last;
    Shape shape = x.shape;
    PoolWindows op = {.pooling = pooling};
    if (first_pass) {
      op.columns = SlideOf(window, last - 2, shape[last]);
      shape[last] = op.columns.count;
      if (axis > 2) --axis;
    } else {
      op.columns = StillAxis(Product(shape, axis + 1, last + 1));
    }
    if (axis != last) {
      op.rows = SlideOf(window, axis - 2, shape[axis]);
      shape[axis] = op.rows.count;
    }
    op.planes = Product(shape, 0, axis);
    Views outputs = {b.NewValue(x.dtype, shape)};
    if (indices != nullptr) outputs.push_back(b.NewValue(DType::kInt64, shape));
    EmitItems(b, op, {x}, outputs);
    x = outputs[0];
    if (indices == nullptr) continue;
    const View& found = outputs[1];
    *indices = first_pass
                   ? found
                   : Where(b, Less(b, found, 0), -1, Take(b, Reshape(b, *indices, {-1}), found, 0));
  }
  return x;
}

// Flat positions in x, with the spatial axes counted first to last instead. Keeps -1.
View ColumnMajor(Builder& b, const View& indices, const View& x) {
  if (x.size() == 0 || x.rank() == 3) return indices;
  const int64_t plane = Product(x.shape, 2, x.rank());
  const auto number = [&](int64_t value) { return b.AddConstant(DType::kInt64, {}, &value); };
  View result = Mul(b, Div(b, indices, number(plane)), number(plane));
  for (int axis = 2; axis < x.rank(); ++axis) {
    const View above = Div(b, indices, number(Product(x.shape, axis + 1, x.rank())));
    const View digit = Apply(b, MapOp::kFmod, {above, number(x.shape[axis])});
    result = Add(b, result, Mul(b, digit, number(Product(x.shape, 2, axis))));
  }
  return Where(b, Less(b, indices, 0), -1, result);
}

absl::StatusOr<Views> MaxPool(Builder& b, const Args& args) {
  TD_ASSIGN_OR_RETURN(const Window window, PoolWindow(args));
  const View& x = args.Input("x");
  const View real = x.dtype == DType::kFloat64 ? x : Cast(b, x, DType::kFloat32);
  if (!args.Wants(1)) return Views{Cast(b, PoolAxes(b, Pooling::kMax, real, window), x.dtype)};
  View indices;
  const View y = Cast(b, PoolAxes(b, Pooling::kMax, real, window, &indices), x.dtype);
  return Views{y, args.Bool("storage_order") ? ColumnMajor(b, indices, x) : indices};
}

absl::StatusOr<Views> AveragePool(Builder& b, const Args& args) {
  TD_ASSIGN_OR_RETURN(const Window window, PoolWindow(args));
  const View& x = args.Input("x");
  const Pooling pooling = args.Bool("count_include_pad") ? Pooling::kMeanWithPads : Pooling::kMean;
  return Views{Cast(b, PoolAxes(b, pooling, Widen(b, x), window), x.dtype)};
}

// The p-norms of the groups that `sum` adds up.
absl::StatusOr<Views> Norms(Builder& b, const Args& args,
                            absl::FunctionRef<View(const View&)> sum) {
  TD_ASSIGN_OR_RETURN(const int64_t p, IntAtLeast(args, "p", 1));
  const DType dtype = args.Input("x").dtype;
  // Higher powers soon leave float32's range.
  const View x = p > 2 ? Cast(b, args.Input("x"), DType::kFloat64) : Widen(b, args.Input("x"));
  if (p == 2) return Views{Cast(b, Sqrt(b, sum(Mul(b, x, x))), dtype)};
  const View size = Apply(b, MapOp::kAbs, {x});
  if (p == 1) return Views{Cast(b, sum(size), dtype)};
  const auto power = static_cast<double>(p);
  const View total = sum(Apply(b, MapOp::kPow, {size, power}));
  return Views{Cast(b, Apply(b, MapOp::kPow, {total, 1 / power}), dtype)};
}

absl::StatusOr<Views> LpPool(Builder& b, const Args& args) {
  TD_ASSIGN_OR_RETURN(const Window window, PoolWindow(args));
  return Norms(b, args, [&](const View& x) { return PoolAxes(b, Pooling::kSum, x, window); });
}

absl::Status RequireChannels(const View& x) {
  if (x.rank() >= 2) return absl::OkStatus();
  return Invalid("x has shape ", FormatDims(x.shape), ", but must begin with [batch, channels]");
}

template <FoldOp kOp>
absl::StatusOr<Views> GlobalPool(Builder& b, const Args& args) {
  TD_RETURN_IF_ERROR(RequireChannels(args.Input("x")));
  return Views{ReducePlanes(b, kOp, args.Input("x"))};
}

absl::StatusOr<Views> GlobalLpPool(Builder& b, const Args& args) {
  TD_RETURN_IF_ERROR(RequireChannels(args.Input("x")));
  return Norms(b, args, [&](const View& x) { return ReducePlanes(b, FoldOp::kSum, x); });
}

absl::StatusOr<Views> Lrn(Builder& b, const Args& args) {
  const View& input = args.Input("x");
  TD_RETURN_IF_ERROR(RequireChannels(input));
  TD_ASSIGN_OR_RETURN(const int64_t size, IntAtLeast(args, "size", 1));
  if (input.size() == 0) return Views{input};
  const View x = Widen(b, input);
  const int64_t channels = x.shape[1];
  const int64_t before = std::min((size - 1) / 2, channels - 1);
  const int64_t after = std::min(size / 2, channels - 1);
  const PoolWindows op = {
      .pooling = Pooling::kSum,
      .planes = x.shape[0],
      .rows = {.size = channels, .count = channels, .kernel = before + 1 + after, .before = before},
      .columns = StillAxis(Product(x.shape, 2, x.rank()))};
  const View squares = EmitItems(b, op, {Mul(b, x, x)}, x.dtype, x.shape);
  const double share = args.Float("alpha") / static_cast<double>(size);
  const View base = Add(b, Mul(b, squares, share), args.Float("bias"));
  const double beta = args.Float("beta");
  // Nearly every model has this exponent, and two roots cost far less than a power.
  const View divisor = beta == 0.75 ? Mul(b, Sqrt(b, base), Sqrt(b, Sqrt(b, base)))
                                    : Apply(b, MapOp::kPow, {base, beta});
  return Views{Cast(b, Div(b, x, divisor), input.dtype)};
}

// The smallest input that a max_pool with these attributes would take to x's shape.
absl::StatusOr<Shape> UnpooledShape(const Args& args, const View& x) {
  TD_ASSIGN_OR_RETURN(const Dims spatial, SpatialSizes(x));
  // A window fits an input of no elements, so this only checks and completes the lists.
  TD_ASSIGN_OR_RETURN(const Window window, ReadWindow(args, Shape(spatial.size(), 0), {}));
  Shape shape = x.shape;
  for (size_t i = 0; i < spatial.size(); ++i) {
    const __int128_t size = __int128_t{spatial[i] - 1} * window.strides[i] +
                            (window.kernel[i] - 1) * window.dilations[i] + 1 -
                            window.pads_before[i] - window.pads_after[i];
    if (size < 0 || size > INT64_MAX) {
      return Invalid("kernel_shape, strides and pads give spatial axis ", i, " a size that is ",
                     size < 0 ? "negative" : "too large");
    }
    shape[i + 2] = static_cast<int64_t>(size);
  }
  return shape;
}

absl::StatusOr<Views> MaxUnpool(Builder& b, const Args& args) {
  const View& x = args.Input("x");
  TD_RETURN_IF_ERROR(RequireInputShape(args, "i", x.shape, "that of x"));
  Shape shape;
  if (args.Has("output_shape")) {
    shape.assign(args.Ints("output_shape").begin(), args.Ints("output_shape").end());
    if (shape.size() != x.shape.size()) {
      return Invalid("output_shape has ", shape.size(), " entries, but x has rank ", x.rank());
    }
  } else if (args.Choice("auto_pad").starts_with("SAME")) {
    return Invalid("auto_pad ", args.Choice("auto_pad"), " needs output_shape");
  } else {
    TD_ASSIGN_OR_RETURN(shape, UnpooledShape(args, x));
  }
  TD_RETURN_IF_ERROR(CheckedByteSize(x.dtype, shape).status());
  const int64_t size = NumElements(shape);
  const View places = RequireIndices(b, NamedInput(args, "i"), size, false, "the flat result");
  if (x.size() == 0 || size == 0) return Views{Full(b, x.dtype, shape, 0)};
  const View y = ScatterAlong(b, Full(b, x.dtype, {size}, 0), Reshape(b, places, {-1}),
                              Reshape(b, x, {-1}), 0, Combine::kSet);
  return Views{Reshape(b, y, shape)};
}

absl::StatusOr<Views> Col2Im(Builder& b, const Args& args) {
  TD_RETURN_IF_ERROR(RequireInputRank(args, "input", 3, "[batch, channels * block, blocks]"));
  const View& x = args.Input("input");
  const Dims image = args.Ints("image_shape");
  const Dims block = args.Ints("block_shape");
  if (image.empty() || image.size() > kMaxRank - 2 || image.size() != block.size() ||
      std::ranges::min(image) < 0) {
    return Invalid("image_shape and block_shape must each hold one size for each of 1 to ",
                   kMaxRank - 2, " spatial axes, none negative");
  }
  const int axes = static_cast<int>(image.size());
  TD_ASSIGN_OR_RETURN(const Window window, ReadWindow(args, image, block));
  const int64_t taps = Product(block, 0, axes);
  const int64_t blocks = Product(window.output, 0, axes);
  if (x.shape[1] % taps != 0 || x.shape[2] != blocks) {
    return Invalid("input has shape ", FormatDims(x.shape), ", but must be [batch, a multiple of ",
                   taps, ", ", blocks, "] for these blocks");
  }
  const Shape shape = ImageShape(x.shape[0], x.shape[1] / taps, image);
  if (x.size() == 0 || HoldsNothing(shape)) return Views{Full(b, x.dtype, shape, 0)};
  View y = kFloatTypes.contains(x.dtype) ? Widen(b, x) : Cast(b, x, DType::kInt64);
  for (int axis = axes - 1; axis >= 0; --axis) {
    const AddOverlaps op = {.outer = shape[0] * shape[1] * Product(block, 0, axis),
                            .middle = Product(window.output, 0, axis),
                            .inner = Product(image, axis + 1, axes),
                            .axis = SlideOf(window, axis, image[axis])};
    y = EmitItems(b, op, {y}, y.dtype, {op.outer, op.middle, op.axis.size, op.inner});
  }
  return Views{Reshape(b, Cast(b, y, x.dtype), shape)};
}

constexpr std::string_view kImages = "[batch, channels], then the spatial axes.";
constexpr std::string_view kPlaneExample =
    R"({"inputs": [{"values": [[[[1, 2], [3, 4]], [[5, 6], [7, 8]]]]}]})";

Schema& AddPool(Registry& ops, std::string_view name, std::string_view doc, Lowering lowering,
                DTypeSet dtypes) {
  return WithWindow(ops.Add(name, doc, lowering).Input("x", dtypes, kImages))
      .Attr("ceil_mode", Kind::kBool, false,
            "Adds a last window that runs past the pads, if it begins before the input ends.")
      .Example(R"({"inputs": [{"values": [[[[1, 2, 3, 4], [5, 6, 7, 8]]]]}],
                   "attrs": {"kernel_shape": [2, 2], "strides": [2, 2]}})");
}

void AddWindowPools(Registry& ops) {
  AddPool(ops, "max_pool",
          "The largest element of each window, and its flat position in x: the first, if several "
          "tie. NaN is the largest. A window over padding alone gives the lowest value and -1.",
          MaxPool, kFloatTypes | DTypeSet{DType::kInt8, DType::kUInt8})
      .Attr("storage_order", Kind::kBool, false,
            "Counts positions within a plane in column-major order.")
      .Outputs({"y", "indices"}, 1);
  AddPool(ops, "average_pool", "The mean of each window.", AveragePool, kFloatTypes)
      .Attr("count_include_pad", Kind::kBool, false,
            "Divides by the size of the kernel, even where ceil_mode takes a window past the pads "
            "(PyTorch and ONNX Runtime leave that part out). Otherwise a window over padding alone "
            "gives NaN.");
  AddPool(ops, "lp_pool", "The p-norm of each window.", LpPool, kFloatTypes)
      .Attr("p", Kind::kInt, 2.0, "The norm's order, 1 or more.");
}

void AddGlobalPools(Registry& ops) {
  ops.Add("global_max_pool", "The largest element of each channel. Spatial axes stay, with size 1.",
          GlobalPool<FoldOp::kMax>)
      .Input("x", kFloatTypes, kImages)
      .Example(kPlaneExample);
  ops.Add("global_average_pool", "The mean of each channel. Spatial axes stay, with size 1.",
          GlobalPool<FoldOp::kMean>)
      .Input("x", kFloatTypes, kImages)
      .Example(kPlaneExample);
  ops.Add("global_lp_pool", "The p-norm of each channel. Spatial axes stay, with size 1.",
          GlobalLpPool)
      .Input("x", kFloatTypes, kImages)
      .Attr("p", Kind::kInt, 2.0, "The norm's order, 1 or more.")
      .Example(kPlaneExample);
}

}  // namespace

void AddPoolingOps(Registry& ops) {
  AddWindowPools(ops);
  AddGlobalPools(ops);

  ops.Add("lrn",
          "Local response normalisation: x / (bias + alpha / size * s) ^ beta, where s sums the "
          "squares over a window of neighbouring channels.",
          Lrn)
      .Input("x", kFloatTypes, kImages)
      .Attr("size", Kind::kInt, "The window's channels. An even one reaches further up than down.")
      .Required()
      .Attr("alpha", Kind::kFloat, 1e-4, "Scales the mean square.")
      .Attr("beta", Kind::kFloat, 0.75, "The exponent.")
      .Attr("bias", Kind::kFloat, 1.0, "Keeps the divisor from zero.")
      .Example(R"({"inputs": [{"values": [[[1, 2], [3, 4], [5, 6]]]}], "attrs": {"size": 3}})");

  WithWindow(ops.Add("max_unpool",
                     "Puts the results of max_pool back where they came from, among zeros. Of "
                     "repeated positions, the last wins.",
                     MaxUnpool)
                 .Input("x", kFloatTypes, kImages)
                 .Index("i", "The flat position in the result of each element of x.")
                 .AlsoCalled({"indices"})
                 .Attr("output_shape", Kind::kInts,
                       "The result's shape; by default the smallest that pools to x's."))
      .Example(R"({"inputs": [{"values": [[[5, 7]]]}, {"values": [[[1, 2]]]}],
                   "attrs": {"kernel_shape": [2], "strides": [2]}})");

  WithWindow(ops.Add("col2im",
                     "Lays blocks back into images [batch, channels, image_shape...], adding where "
                     "they overlap. Bools are joined by or.",
                     Col2Im)
                 .Input("input", kAnyType, "[batch, channels * elements of a block, blocks].")
                 .AlsoCalled({"x"})
                 .Attr("image_shape", Kind::kInts, "The image's spatial sizes.")
                 .Required()
                 .Attr("block_shape", Kind::kInts, "A block's sizes, before dilation.")
                 .Required())
      .Example(R"({"inputs": [{"values": [[[1, 0], [1, 1]]]}],
                   "attrs": {"image_shape": [1, 3], "block_shape": [1, 2]}})");
}

}  // namespace tensord
