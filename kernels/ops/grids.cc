// Operators that sample images at points which a tensor gives.
#include "kernels/graph/lower/map.h"
#include "kernels/graph/lower/matmul.h"
#include "kernels/graph/lower/movement.h"
#include "kernels/graph/primitives/resampling.h"
#include "kernels/ops/spatial.h"
#include "kernels/ops/windows.h"

namespace tensord {
namespace {

// A cubic sample reads 4^axes elements.
constexpr int kMostCubicAxes = 7;

// x [batch, channels, spatial...] at `count` points of each image: [batch, channels, count].
View SampleAt(Builder& b, SamplePoints op, const View& x, const View& points, int64_t count) {
  op.axes = x.rank() - 2;
  op.batch = x.shape[0];
  op.channels = x.shape[1];
  op.points = count;
  std::copy(x.shape.begin() + 2, x.shape.end(), op.sizes);
  return EmitItems(b, op, {x, points}, x.dtype, {op.batch, op.channels, count});
}

// The nearest elements of 64-bit integers, which float64 could not carry: samples their positions.
View SampleExactly(Builder& b, const SamplePoints& op, const View& x, const View& points,
                   int64_t count) {
  const Dims spatial = Dims(x.shape).subspan(2);
  const View numbers = Add(b, Iota(b, DType::kFloat64, NumElements(spatial)), 1);
  const View images =
      BroadcastTo(b, Reshape(b, numbers, spatial), ImageShape(x.shape[0], 1, spatial));
  const View places = Sub(b, Cast(b, SampleAt(b, op, images, points, count), DType::kInt64), 1);
  const View each = BroadcastTo(b, places, {x.shape[0], x.shape[1], count});
  return Where(b, Less(b, places, 0), 0, TakeAlong(b, MergeAxes(b, x, 2, x.rank()), each, 2));
}

absl::StatusOr<Views> GridSample(Builder& b, const Args& args) {
  const View& x = args.Input("x");
  const View& grid = args.Input("grid");
  TD_ASSIGN_OR_RETURN(const Dims spatial, SpatialSizes(x));
  const int axes = static_cast<int>(spatial.size());
  if (grid.rank() != x.rank() || grid.shape[0] != x.shape[0] || grid.shape.back() != axes) {
    return Invalid("grid has shape ", FormatDims(grid.shape), ", but for x of shape ",
                   FormatDims(x.shape), " must be ", x.shape[0], ", then ", axes,
                   " sizes of the result, then ", axes);
  }
  SamplePoints op = {.is_grid = true, .align_corners = args.Bool("align_corners")};
  const std::string_view mode = args.Choice("mode");
  if (mode == "nearest") op.filter = Filter::kNearest;
  if (mode.ends_with("cubic")) op.filter = Filter::kCubic;
  if (op.filter == Filter::kCubic && axes > kMostCubicAxes) {
    return Invalid("x has ", axes, " spatial axes, but mode cubic takes at most ", kMostCubicAxes);
  }
  const std::string_view padding = args.Choice("padding_mode");
  if (padding != "zeros") op.beyond = padding == "border" ? Beyond::kBorder : Beyond::kReflection;

  const Shape shape = ImageShape(x.shape[0], x.shape[1], Dims(grid.shape).subspan(1, axes));
  if (HoldsNothing(shape) || (x.size() == 0 && op.beyond == Beyond::kZeros)) {
    return Views{Full(b, x.dtype, shape, 0)};
  }
  if (x.size() == 0) {
    return Invalid("x has shape ", FormatDims(x.shape), ", but padding_mode ", padding,
                   " needs an element to repeat");
  }
  const bool is_float = kFloatTypes.contains(x.dtype);
  const bool wide = !is_float || x.dtype == DType::kFloat64 || grid.dtype == DType::kFloat64;
  const DType real = wide ? DType::kFloat64 : DType::kFloat32;
  const View points = Cast(b, grid, real);
  const int64_t count = Product(grid.shape, 1, axes + 1);
  const View y = op.filter == Filter::kNearest && !is_float && SizeOf(x.dtype) == 8
                     ? SampleExactly(b, op, x, points, count)
                     : Cast(b, SampleAt(b, op, Cast(b, x, real), points, count), x.dtype);
  return Views{Reshape(b, y, shape)};
}

absl::StatusOr<Views> AffineGrid(Builder& b, const Args& args) {
  const Dims size = args.Ints("size");
  if ((size.size() != 4 && size.size() != 5) || std::ranges::min(size) < 0) {
    return Invalid("size must be [batch, channels] and then 2 or 3 spatial sizes, none negative");
  }
  const int axes = static_cast<int>(size.size()) - 2;
  TD_RETURN_IF_ERROR(RequireInputShape(args, "theta", {size[0], axes, axes + 1},
                                       "[batch, spatial axes, spatial axes + 1]"));
  const DType dtype = args.Input("theta").dtype;
  Shape shape(size.begin() + 1, size.end());
  shape[0] = size[0];
  shape.push_back(axes);
  if (HoldsNothing(shape)) return Views{Full(b, dtype, shape, 0)};

  // In float64, as the terms of a coordinate near the centre cancel.
  const View theta = Cast(b, args.Input("theta"), DType::kFloat64);
  Shape per_image(shape.size(), 1);
  per_image.front() = size[0];
  per_image.back() = axes;
  const auto column = [&](int i) { return Reshape(b, Select(theta, 2, i), per_image); };
  View grid = column(axes);
  for (int axis = 0; axis < axes; ++axis) {
    const int64_t count = size[axis + 2];
    const auto length = static_cast<double>(count);
    const View twice = Mul(b, Iota(b, DType::kFloat64, count), 2);
    const View from_edge = args.Bool("align_corners") ? Div(b, twice, std::max(length - 1, 1.0))
                                                      : Div(b, Add(b, twice, 1), length);
    Shape along(shape.size(), 1);
    along[axis + 1] = count;
    const View places = Reshape(b, Sub(b, from_edge, 1), along);
    grid = Add(b, grid, Mul(b, places, column(axes - 1 - axis)));
  }
  return Views{Cast(b, grid, dtype)};
}

// Along `axis`, `step` times the coordinate of each element of a tensor of this shape; flat.
View Coordinates(Builder& b, Dims shape, int axis, int64_t step) {
  const int rank = static_cast<int>(shape.size());
  Shape along(rank, 1);
  along[axis] = shape[axis];
  const View line = Mul(b, Iota(b, DType::kFloat64, shape[axis]), static_cast<double>(step));
  return Reshape(b, BroadcastTo(b, Reshape(b, line, along), shape), {-1});
}

// Where each tap of each window would read without offsets: [axes, taps, windows].
View TapPlaces(Builder& b, const Window& window, DType dtype) {
  Views planes;
  for (int axis = 0; axis < std::ssize(window.kernel); ++axis) {
    const View taps = Coordinates(b, window.kernel, axis, window.dilations[axis]);
    const View starts = Sub(b, Coordinates(b, window.output, axis, window.strides[axis]),
                            static_cast<double>(window.pads_before[axis]));
    planes.push_back(Cast(b, Add(b, Reshape(b, taps, {1, -1, 1}), starts), dtype));
  }
  return Concat(b, planes, 0);
}

absl::StatusOr<Window> DeformedWindow(const Args& args) {
  const View& x = args.Input("x");
  const View& w = args.Input("w");
  TD_ASSIGN_OR_RETURN(const Dims spatial, SpatialSizes(x));
  TD_ASSIGN_OR_RETURN(const int64_t groups, IntAtLeast(args, "group", 1));
  TD_ASSIGN_OR_RETURN(const int64_t offset_groups, IntAtLeast(args, "offset_group", 1));
  if (x.shape[1] % groups != 0 || x.shape[1] % offset_groups != 0) {
    return Invalid("x has ", x.shape[1], " channels, which group (", groups, ") and offset_group (",
                   offset_groups, ") must divide");
  }
  if (w.rank() != x.rank() || w.shape[0] % groups != 0 || w.shape[1] != x.shape[1] / groups) {
    return Invalid("w has shape ", FormatDims(w.shape), ", but must be [a multiple of ", groups,
                   ", ", x.shape[1] / groups, "] and then ", spatial.size(), " kernel sizes");
  }
  TD_ASSIGN_OR_RETURN(Window window, ReadWindow(args, spatial, Dims(w.shape).subspan(2)));
  const int64_t taps = SizeProduct({offset_groups, Product(w.shape, 2, w.rank())});
  TD_RETURN_IF_ERROR(RequireInputShape(
      args, "offset", ImageShape(x.shape[0], SizeProduct({taps, x.rank() - 2}), window.output),
      "[batch, offset_group * taps * spatial axes, result's sizes...]"));
  TD_RETURN_IF_ERROR(RequireInputShape(args, "mask", ImageShape(x.shape[0], taps, window.output),
                                       "[batch, offset_group * taps, result's sizes...]"));
  TD_RETURN_IF_ERROR(RequireInputShape(args, "b", {w.shape[0]}, "[filters]"));
  return window;
}

// What each tap of each window reads: [batch, channels * taps, windows]. x is not empty.
View DeformedColumns(Builder& b, const Args& args, const Window& window) {
  const View x = Widen(b, args.Input("x"));
  const int axes = x.rank() - 2;
  const int64_t images = x.shape[0] * args.Int("offset_group");
  const int64_t channels = x.shape[1] / args.Int("offset_group");
  const int64_t taps = NumElements(window.kernel);
  const int64_t windows = NumElements(window.output);
  const View offsets = Reshape(b, Widen(b, args.Input("offset")), {images, taps, axes, windows});
  const View points = Add(b, SwapAxes(offsets, 1, 2), TapPlaces(b, window, x.dtype));
  View parts = Reshape(b, x, ImageShape(images, channels, Dims(x.shape).subspan(2)));
  if (!b.ok()) return parts;
  View columns = SampleAt(b, {}, parts, points, taps * windows);
  if (args.Has("mask")) {
    columns = Mul(b, columns, Reshape(b, Widen(b, args.Input("mask")), {images, 1, -1}));
  }
  return Reshape(b, columns, {x.shape[0], -1, windows});
}

absl::StatusOr<Views> DeformConv(Builder& b, const Args& args) {
  TD_ASSIGN_OR_RETURN(const Window window, DeformedWindow(args));
  const View& x = args.Input("x");
  const View w = Widen(b, args.Input("w"));
  const int64_t filters = args.Input("w").shape[0];
  const Shape shape = ImageShape(x.shape[0], filters, window.output);
  if (HoldsNothing(shape)) return Views{Full(b, x.dtype, shape, 0)};
  View y = Full(b, w.dtype, shape, 0);
  if (x.size() > 0) {
    const int64_t groups = args.Int("group");
    const View columns = Reshape(b, DeformedColumns(b, args, window),
                                 {x.shape[0], groups, -1, NumElements(window.output)});
    y = Reshape(b, MatMul(b, Reshape(b, w, {groups, filters / groups, -1}), columns), shape);
  }
  if (args.Has("b")) {
    const Shape along = ImageShape(1, filters, Shape(window.output.size(), 1));
    y = Add(b, y, Reshape(b, Widen(b, args.Input("b")), along));
  }
  return Views{Cast(b, y, x.dtype)};
}

}  // namespace

void AddGridOps(Registry& ops) {
  constexpr std::string_view kAlignCorners =
      "-1 and 1 are the centres of an axis's outermost elements, rather than their outer edges.";
  ops.Add("grid_sample",
          "Interpolates each channel of x at the points of a grid, giving [batch, channels, the "
          "grid's sizes...]. A NaN coordinate lies far outside x. Integers are truncated.",
          GridSample)
      .Input("x", kAnyType, "[batch, channels], then the spatial axes.")
      .Input("grid", kFloatTypes,
             "[batch, sizes..., spatial axes]: coordinates from -1 to 1, the last axis's first.")
      .Choice("mode", {"linear", "nearest", "cubic", "bilinear", "bicubic"},
              "The filter along each axis; the last two are older names. nearest rounds to even, "
              "and cubic takes up to 7 axes.")
      .Choice("padding_mode", {"zeros", "border", "reflection"}, "What lies outside x.")
      .Attr("align_corners", Kind::kBool, false, kAlignCorners)
      .Example(R"({"inputs": [{"values": [[[[0, 1], [1, 0]]]]},
                              {"dtype": "float32", "values": [[[[0.5, -0.5], [0, 0]]]]}]})");

  ops.Add("affine_grid",
          "The grid with which grid_sample applies an affine map to each image: [batch, spatial "
          "sizes..., 2 or 3].",
          AffineGrid)
      .Input("theta", kFloatTypes, "The maps, [batch, 2, 3] or [batch, 3, 4].")
      .AlsoCalled({"x"})
      .Attr("size", Kind::kInts, "The shape of the images to be made.")
      .Required()
      .Attr("align_corners", Kind::kBool, false, kAlignCorners)
      .Example(R"({"inputs": [{"values": [[[1, 0, 0], [0, 1, 0]]]}],
                   "attrs": {"size": [1, 1, 2, 2]}})");

  WithWindow(
      ops.Add("deform_conv",
              "A convolution in which each tap of each window reads at an offset of its own, by "
              "linear interpolation, with zeros outside x.",
              DeformConv)
          .Input("x", kFloatTypes, "[batch, channels], then the spatial axes.")
          .InputLike("w", "x", "[filters, channels / group, kernel sizes...].")
          .InputLike("offset", "x",
                     "In elements: [batch, offset_group * taps * spatial axes, result's sizes...].")
          .InputLike("b", "x", "A bias for each filter.")
          .Optional()
          .InputLike("mask", "x",
                     "A factor for each tap: [batch, offset_group * taps, result's sizes...].")
          .Optional())
      .Attr("group", Kind::kInt, 1.0, "Splits channels and filters into this many convolutions.")
      .Attr("offset_group", Kind::kInt, 1.0, "Splits the channels into parts with offsets apiece.")
      .Example(R"({"inputs": [{"values": [[[1, 2, 3]]]}], "attrs": {
                   "w": [[[1, 1]]], "offset": [[[0.5, 0], [0, -0.5]]]}})");
}

}  // namespace tensord
