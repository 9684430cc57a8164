// Operators on boxes in images.
#include "kernels/graph/lower/check.h"
#include "kernels/graph/lower/map.h"
#include "kernels/graph/lower/movement.h"
#include "kernels/graph/primitives/regions.h"
#include "kernels/ops/checks.h"
#include "kernels/ops/ops.h"
#include "kernels/ops/spatial.h"

namespace tensord {
namespace {

// Checks x, and rois of `width` numbers a box.
absl::StatusOr<Regions> ReadRegions(const Args& args, int64_t width, int64_t rows,
                                    int64_t columns) {
  TD_RETURN_IF_ERROR(RequireInputRank(args, "x", 4, "[batch, channels, height, width]"));
  const View& x = args.Input("x");
  const View& rois = args.Input("rois");
  if (rois.rank() != 2 || rois.shape[1] != width) {
    return Invalid("rois has shape ", FormatDims(rois.shape), ", but must be [boxes, ", width, "]");
  }
  return Regions{.boxes = rois.shape[0],
                 .channels = x.shape[1],
                 .height = x.shape[2],
                 .width = x.shape[3],
                 .rows = rows,
                 .columns = columns,
                 .scale = args.Float("spatial_scale")};
}

template <typename P>
Views PoolBins(Builder& b, const P& op, const View& x, const View& corners, const Named& images) {
  const Regions& regions = op.regions;
  const Shape shape = {regions.boxes, regions.channels, regions.rows, regions.columns};
  const View checked = RequireIndices(b, images, x.shape[0], false, "axis 0 of x");
  if (x.size() == 0) return {Full(b, x.dtype, shape, 0)};
  const View real = Widen(b, x);
  const View y = EmitItems(b, op, {real, Widen(b, corners), Cast(b, checked, DType::kInt64)},
                           real.dtype, shape);
  return {Cast(b, y, x.dtype)};
}

absl::StatusOr<Views> RoiAlign(Builder& b, const Args& args) {
  TD_ASSIGN_OR_RETURN(const int64_t rows, IntAtLeast(args, "output_height", 1));
  TD_ASSIGN_OR_RETURN(const int64_t columns, IntAtLeast(args, "output_width", 1));
  TD_ASSIGN_OR_RETURN(const Regions regions, ReadRegions(args, 4, rows, columns));
  TD_RETURN_IF_ERROR(RequireInputShape(args, "batch_indices", {regions.boxes}, "[boxes]"));
  const int64_t samples = args.Int("sampling_ratio");
  if (samples > AlignRegions::kMostSamples) {
    return Invalid("sampling_ratio is ", samples, ", but must be at most ",
                   AlignRegions::kMostSamples);
  }
  const AlignRegions op = {
      .regions = regions,
      .is_max = args.Choice("mode") == "max",
      .half_pixel = args.Choice("coordinate_transformation_mode") == "half_pixel",
      .samples = std::max<int64_t>(samples, 0)};
  return PoolBins(b, op, args.Input("x"), args.Input("rois"), NamedInput(args, "batch_indices"));
}

absl::StatusOr<Views> MaxRoiPool(Builder& b, const Args& args) {
  const Dims bins = args.Ints("pooled_shape");
  if (bins.size() != 2 || bins[0] < 1 || bins[1] < 1) {
    return Invalid("pooled_shape must be a height and a width, each 1 or more");
  }
  TD_ASSIGN_OR_RETURN(const Regions regions, ReadRegions(args, 5, bins[0], bins[1]));
  const View& rois = args.Input("rois");
  const Named images = {"rois", Cast(b, SliceView(rois, 1, 0, 1), DType::kInt64)};
  return PoolBins(b, PoolRegions{regions}, args.Input("x"), SliceView(rois, 1, 1, 4), images);
}

absl::StatusOr<SuppressBoxes> ReadSuppression(const Args& args) {
  TD_RETURN_IF_ERROR(RequireInputRank(args, "scores", 3, "[batch, classes, boxes]"));
  const Dims shape = args.Input("scores").shape;
  TD_RETURN_IF_ERROR(
      RequireInputShape(args, "boxes", {shape[0], shape[2], 4}, "[batch, boxes, 4] as in scores"));
  if (!HoldsNothing(shape) && shape[2] > INT32_MAX) {
    return Invalid("there are ", shape[2], " boxes in an image, but must be fewer than 2^31");
  }
  const double overlap = args.Float("iou_threshold");
  if (!(overlap >= 0 && overlap <= 1)) {
    return Invalid("iou_threshold is ", overlap, ", but must be from 0 to 1");
  }
  const bool has_threshold = args.Has("score_threshold");
  return SuppressBoxes{
      .centered = args.Bool("center_point_box"),
      .most_overlap = static_cast<float>(overlap),
      .has_threshold = has_threshold,
      .threshold = has_threshold ? static_cast<float>(args.Float("score_threshold")) : 0};
}

// The most that one class of one image can have picked.
int64_t PickLimit(const Args& args) {
  const View& scores = args.Input("scores");
  if (scores.size() == 0) return 0;
  return std::clamp<int64_t>(args.Int("max_output_boxes_per_class"), 0, scores.shape[2]);
}

// How many boxes are picked; then each class's list of picks, flat, and the places in it that
// count.
absl::StatusOr<Views> PickBoxes(Builder& b, const Args& args) {
  TD_ASSIGN_OR_RETURN(const SuppressBoxes op, ReadSuppression(args));
  const View& scores = args.Input("scores");
  const int64_t limit = PickLimit(args);
  if (limit == 0) return Views(3, b.AddInts({0}));
  const size_t work = SaturatingMul(scores.size(), 64 + 4 * limit);
  const View lists =
      b.Emit(op, {Dense(b, args.Input("boxes")), Dense(b, scores)}, DType::kInt64,
             {scores.shape[0], scores.shape[1], limit}, std::min(work, size_t{1} << 50));
  const View picks = Reshape(b, lists, {-1});
  const Found found = FindTrue(b, LessEqual(b, 0, picks));
  return Views{found.count, picks, found.positions};
}

absl::StatusOr<Views> NonMaxSuppression(Builder& b, const Args& args) {
  const int64_t count = args.Measured()[0];
  if (count == 0) return Views{Full(b, DType::kInt64, {0, 3}, 0)};
  const View places = Unsqueeze(b, SliceView(args.Carried(1), 0, 0, count), 1);
  const View list = Div(b, places, static_cast<double>(PickLimit(args)));
  const auto classes = static_cast<double>(args.Input("scores").shape[1]);
  return Views{Concat(b,
                      {Div(b, list, classes), Apply(b, MapOp::kFmod, {list, classes}),
                       Take(b, args.Carried(0), places, 0)},
                      1)};
}

}  // namespace

void AddDetectionOps(Registry& ops) {
  constexpr std::string_view kImages = "[batch, channels, height, width].";
  constexpr std::string_view kScale = "Takes the boxes' coordinates to x's.";
  ops.Add("roi_align",
          "Cuts each box into bins and pools bilinear samples of each, giving [boxes, channels, "
          "output_height, output_width]. A sample more than one element outside the image is 0.",
          RoiAlign)
      .Input("x", kFloatTypes, kImages)
      .InputLike("rois", "x", "[boxes, 4], each x1, y1, x2, y2.")
      .Index("batch_indices", "The image of each box.")
      .Attr("output_height", Kind::kInt, 1.0, "The rows of bins.")
      .Attr("output_width", Kind::kInt, 1.0, "The columns of bins.")
      .Attr("sampling_ratio", Kind::kInt, 0.0,
            "Samples along each side of a bin, up to 256; 0 for the side's length, rounded up.")
      .Attr("spatial_scale", Kind::kFloat, 1.0, kScale)
      .Choice("mode", {"avg", "max"},
              "The mean of the samples, or the largest of the four weighted terms of any.")
      .Choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"},
              "half_pixel moves boxes back by half an element. The other does not, and makes them "
              "at least one element wide and high.")
      .Example(R"({"inputs": [{"values": [[[[1, 2], [3, 4]]]]}],
                   "attrs": {"rois": [[0, 0, 2, 2]], "batch_indices": [0]}})");

  ops.Add("max_roi_pool",
          "Cuts each box into bins of whole elements and takes the maximum of each, giving [boxes, "
          "channels, pooled_shape...]. A bin outside the image gives 0.",
          MaxRoiPool)
      .Input("x", kFloatTypes, kImages)
      .InputLike("rois", "x", "[boxes, 5], each its image, then x1, y1, x2, y2, ends included.")
      .Attr("pooled_shape", Kind::kInts, "The rows and columns of bins.")
      .Required()
      .Attr("spatial_scale", Kind::kFloat, 1.0, kScale)
      .Example(R"({"inputs": [{"values": [[[[1, 2], [3, 4]]]]}],
                   "attrs": {"rois": [[0, 0, 0, 1, 1]], "pooled_shape": [1, 2]}})");

  ops.Add("non_max_suppression",
          "For each class of each image, picks boxes by falling score, ties to the lower index, "
          "and drops those that overlap a pick. The result is int64 [picks, 3]: image, class, box.",
          NonMaxSuppression)
      .Input("boxes", {DType::kFloat32}, "[batch, boxes, 4], each y1, x1, y2, x2 of a diagonal.")
      .AlsoCalled({"x"})
      .InputLike("scores", "boxes", "[batch, classes, boxes].")
      .Attr("max_output_boxes_per_class", Kind::kInt, 0.0, "The most picks; 0 gives none.")
      .Attr("iou_threshold", Kind::kFloat, 0.0,
            "A box is dropped if its intersection over union with a pick is above this.")
      .Attr("score_threshold", Kind::kFloat, "Only a score above this counts.")
      .Attr("center_point_box", Kind::kBool, false,
            "A box is the x and y of its centre, its width and its height.")
      .Outputs({"selected_indices"}, 1)
      .SizedBy({.lowering = PickBoxes, .carried = 2})
      .Example(R"({"inputs": [{"values": [[[0, 0, 2, 2], [0, 0, 2, 3], [4, 4, 5, 5]]]}],
                   "attrs": {"scores": [[[0.5, 0.75, 0.25]]], "max_output_boxes_per_class": 3,
                             "iou_threshold": 0.5}})");
}

}  // namespace tensord
