// Operators that change the size of axes by interpolation.
#include "kernels/graph/primitives/resampling.h"

#include <cmath>

#include "kernels/graph/lower/map.h"
#include "kernels/graph/lower/movement.h"
#include "kernels/ops/ops.h"
#include "kernels/ops/spatial.h"

namespace tensord {
namespace {

constexpr int64_t kLongestAxis = INT32_MAX;
// A sum of more terms than this is kept in float64.
constexpr int64_t kMostFloatTaps = 1024;

// What is asked of one axis.
struct Stretch {
  int64_t size = 0;
  int64_t count = 0;
  double scale = 1;
  double roi_start = 0;
  double roi_end = 1;
};

struct Method {
  ResizeTaps taps;  // What all axes share.
  std::string_view coordinates;
  bool antialias = false;
  double fill = 0;

  bool crops() const { return coordinates == "tf_crop_and_resize"; }
};

absl::Status ApplyScale(Stretch& axis, double scale, size_t entry) {
  double count = static_cast<double>(axis.size) * scale;
  if (!(scale > 0 && count < 0x1p62)) {
    return Invalid("scales[", entry, "] is ", scale,
                   ", but must be positive and leave a size below 2^62");
  }
  // Scales are float32 in models, where 0.7 of 10 must be 7.
  if (count < 0x1p23) count = static_cast<float>(count);
  axis.scale = scale;
  axis.count = scale == 1 ? axis.size : static_cast<int64_t>(count);
  return absl::OkStatus();
}

absl::Status ApplySizes(std::vector<Stretch>& all, Dims axes, Dims sizes, std::string_view policy) {
  std::optional<double> common;
  for (size_t i = 0; i < axes.size(); ++i) {
    if (sizes[i] < 0) return Invalid("sizes[", i, "] is ", sizes[i], ", but must not be negative");
    Stretch& axis = all[axes[i]];
    axis.count = sizes[i];
    if (axis.size == 0) continue;
    axis.scale = static_cast<double>(sizes[i]) / static_cast<double>(axis.size);
    if (!common || (axis.scale < *common) == (policy == "not_larger")) common = axis.scale;
  }
  if (policy == "stretch") return absl::OkStatus();
  for (const int64_t i : axes) {
    all[i].scale = common.value_or(1);
    all[i].count = ConvertElement<int64_t>(all[i].scale * static_cast<double>(all[i].size) + 0.5);
  }
  return absl::OkStatus();
}

std::vector<Stretch> Unchanged(const View& x) {
  std::vector<Stretch> all;
  all.reserve(x.shape.size());
  for (const int64_t size : x.shape) all.push_back({.size = size, .count = size});
  return all;
}

absl::Status CheckEntries(std::string_view name, size_t entries, size_t wanted) {
  if (entries == wanted) return absl::OkStatus();
  return Invalid(name, " has ", entries, " entries, but must have ", wanted, " for these axes");
}

absl::StatusOr<std::vector<Stretch>> ReadStretches(const Args& args, bool crops) {
  const View& x = args.Input("x");
  Shape axes;
  if (args.Has("axes")) {
    TD_ASSIGN_OR_RETURN(axes, ResolveAxes("axes", args.Ints("axes"), x));
  }
  if (axes.empty()) {
    for (int i = 0; i < x.rank(); ++i) axes.push_back(i);
  }
  const auto floats = [&](std::string_view name) {
    return args.Has(name) ? args.Floats(name) : absl::Span<const double>();
  };
  const absl::Span<const double> scales = floats("scales");
  const absl::Span<const double> roi = floats("roi");
  const Dims sizes = args.Has("sizes") ? args.Ints("sizes") : Dims();
  if (scales.empty() == sizes.empty() && x.rank() > 0) {
    return Invalid("give scales or sizes, and not both");
  }
  std::vector<Stretch> all = Unchanged(x);
  if (scales.empty()) {
    TD_RETURN_IF_ERROR(CheckEntries("sizes", sizes.size(), axes.size()));
    TD_RETURN_IF_ERROR(ApplySizes(all, axes, sizes, args.Choice("keep_aspect_ratio_policy")));
  } else {
    TD_RETURN_IF_ERROR(CheckEntries("scales", scales.size(), axes.size()));
    for (size_t i = 0; i < axes.size(); ++i) {
      TD_RETURN_IF_ERROR(ApplyScale(all[axes[i]], scales[i], i));
    }
  }
  if (!crops || roi.empty()) return all;
  TD_RETURN_IF_ERROR(CheckEntries("roi", roi.size(), 2 * axes.size()));
  for (size_t i = 0; i < roi.size(); ++i) {
    if (!std::isfinite(roi[i])) return Invalid("roi[", i, "] is ", roi[i], ", but must be finite");
    Stretch& axis = all[axes[i % axes.size()]];
    (i < axes.size() ? axis.roi_start : axis.roi_end) = roi[i];
  }
  return all;
}

void PlaceSamples(ResizeTaps& op, const Stretch& axis, std::string_view coordinates) {
  const auto size = static_cast<double>(axis.size);
  const auto count = static_cast<double>(axis.count);
  if (coordinates == "align_corners" || coordinates == "tf_crop_and_resize") {
    op.numerator = (axis.roi_end - axis.roi_start) * (size - 1);
    op.denominator = std::max(count - 1, 1.0);
    op.origin = axis.roi_start * (size - 1);
    if (axis.count == 1 && coordinates != "align_corners") op.origin += op.numerator / 2;
    return;
  }
  op.denominator = axis.scale;
  if (coordinates == "asymmetric" || (coordinates == "pytorch_half_pixel" && axis.count == 1)) {
    return;
  }
  op.shift = 0.5;
  if (coordinates != "tf_half_pixel_for_nn") op.origin = -0.5;
  if (coordinates == "half_pixel_symmetric") {
    op.origin += size / 2 * (1 - count / (axis.scale * size));
  }
}

ResizeTaps TapsOf(const Stretch& axis, const Method& method) {
  ResizeTaps op = method.taps;
  op.size = axis.size;
  op.count = axis.count;
  PlaceSamples(op, axis, method.coordinates);
  if (op.filter == Filter::kNearest) return op;
  if (method.antialias) op.shrink = std::min(axis.scale, 1.0);
  op.taps = 2 * static_cast<int64_t>(std::ceil(static_cast<int>(op.filter) / (2 * op.shrink)));
  return op;
}

// An axis that changes, and its table.
struct Change {
  int axis = 0;
  ResizeTaps op;
  View weights;
  View positions;
  View outside;

  TappedAxis tapped() const { return {.size = op.size, .count = op.count, .taps = op.taps}; }
  bool shrinks() const { return op.count < op.size; }
};

// One step: the axis `rows`, the last axis `columns`, or both if they are neighbours.
View ResampleAxes(Builder& b, const View& x, const Change* rows, const Change* columns) {
  Shape shape = x.shape;
  Views inputs = {x};
  for (const Change* change : {rows, columns}) {
    if (change == nullptr) continue;
    shape[change->axis] = change->op.count;
    inputs.insert(inputs.end(), {change->weights, change->positions});
  }
  const int first = rows != nullptr ? rows->axis : columns->axis;
  const int64_t inner = Product(shape, first + 1, x.rank());
  const Resample op = {
      .planes = Product(shape, 0, first),
      .rows = rows != nullptr ? rows->tapped() : TappedAxis(),
      .columns = columns != nullptr ? columns->tapped() : TappedAxis{inner, inner}};
  return EmitItems(b, op, inputs, x.dtype, shape);
}

// `changes` has the axes that shrink first, so that no value on the way is larger than both ends.
View Interpolate(Builder& b, View x, const std::vector<Change>& changes) {
  const int last = x.rank() - 1;
  for (size_t i = 0; i < changes.size(); ++i) {
    const Change* change = &changes[i];
    const Change* next = i + 1 < changes.size() ? change + 1 : nullptr;
    if (next != nullptr && change->axis == last && next->axis == last - 1 &&
        change->op.size <= Resample::kWidest) {
      x = ResampleAxes(b, x, next, change);
      ++i;
    } else if (change->axis == last) {
      x = ResampleAxes(b, x, nullptr, change);
    } else {
      x = ResampleAxes(b, x, change, nullptr);
    }
  }
  return x;
}

absl::StatusOr<std::vector<Change>> FindChanges(const std::vector<Stretch>& all,
                                                const Method& method) {
  std::vector<Change> changes;
  for (int i = static_cast<int>(all.size()) - 1; i >= 0; --i) {
    const Stretch& axis = all[i];
    if (axis.count == axis.size && axis.scale == 1 && axis.roi_start == 0 && axis.roi_end == 1) {
      continue;
    }
    if (axis.size == 0 || axis.size > kLongestAxis) {
      return Invalid("axis ", i, " of x has size ", axis.size,
                     ", but one that is resized must have from 1 to ", kLongestAxis, " elements");
    }
    changes.push_back({.axis = i, .op = TapsOf(axis, method)});
  }
  std::ranges::stable_partition(changes, &Change::shrinks);
  return changes;
}

absl::StatusOr<Views> ResizeAxes(Builder& b, const View& x, const std::vector<Stretch>& all,
                                 const Method& method) {
  Shape shape;
  for (const Stretch& axis : all) shape.push_back(axis.count);
  TD_RETURN_IF_ERROR(CheckedByteSize(x.dtype, shape).status());
  if (HoldsNothing(shape)) return Views{Full(b, x.dtype, shape, 0)};
  TD_ASSIGN_OR_RETURN(std::vector<Change> changes, FindChanges(all, method));
  if (changes.empty()) return Views{x};

  const bool wide = (SizeOf(x.dtype) >= 4 && x.dtype != DType::kFloat32) ||
                    std::ranges::any_of(changes, [](const Change& change) {
                      return change.op.taps > kMostFloatTaps;
                    });
  const DType real = wide ? DType::kFloat64 : DType::kFloat32;
  for (Change& change : changes) {
    change.weights = b.NewValue(real, {change.op.taps, change.op.count});
    change.positions = b.NewValue(DType::kInt32, {change.op.taps, change.op.count});
    change.outside = b.NewValue(DType::kBool, {change.op.count});
    EmitItems(b, change.op, {}, {change.weights, change.positions, change.outside});
  }
  if (!b.ok()) return b.status();

  View y = x;
  if (method.taps.filter == Filter::kNearest && x.dtype != DType::kFloat32) {
    for (const Change& change : changes)
      y = Take(b, y, Select(change.positions, 0, 0), change.axis);
  } else {
    y = Interpolate(b, Cast(b, x, real), changes);
    if (!kFloatTypes.contains(x.dtype)) y = Apply(b, MapOp::kRound, {y});
    y = Cast(b, y, x.dtype);
  }
  if (!method.crops()) return Views{y};
  for (const Change& change : changes) {
    Shape along(x.rank(), 1);
    along[change.axis] = change.op.count;
    y = Where(b, Reshape(b, change.outside, along), method.fill, y);
  }
  return Views{y};
}

Filter FilterOf(std::string_view mode) {
  if (mode == "nearest") return Filter::kNearest;
  return mode == "cubic" ? Filter::kCubic : Filter::kLinear;
}

Rounding RoundingOf(std::string_view mode) {
  if (mode == "round_prefer_floor") return Rounding::kHalfDown;
  if (mode == "round_prefer_ceil") return Rounding::kHalfUp;
  return mode == "floor" ? Rounding::kFloor : Rounding::kCeil;
}

absl::StatusOr<Views> Resize(Builder& b, const Args& args) {
  const Method method = {.taps = {.filter = FilterOf(args.Choice("mode")),
                                  .rounding = RoundingOf(args.Choice("nearest_mode")),
                                  .exclude_outside = args.Bool("exclude_outside"),
                                  .cubic_a = args.Float("cubic_coeff_a")},
                         .coordinates = args.Choice("coordinate_transformation_mode"),
                         .antialias = args.Bool("antialias"),
                         .fill = args.Float("extrapolation_value")};
  TD_ASSIGN_OR_RETURN(const std::vector<Stretch> all, ReadStretches(args, method.crops()));
  return ResizeAxes(b, args.Input("x"), all, method);
}

absl::StatusOr<Views> Upsample(Builder& b, const Args& args) {
  const View& x = args.Input("x");
  const absl::Span<const double> scales = args.Floats("scales");
  std::vector<Stretch> all = Unchanged(x);
  TD_RETURN_IF_ERROR(CheckEntries("scales", scales.size(), all.size()));
  for (size_t i = 0; i < all.size(); ++i) {
    if (scales[i] < 1) {
      return Invalid("scales[", i, "] is ", scales[i], ", but must be 1 or more; resize shrinks");
    }
    TD_RETURN_IF_ERROR(ApplyScale(all[i], scales[i], i));
  }
  const ResizeTaps taps = {.filter = FilterOf(args.Choice("mode")), .rounding = Rounding::kFloor};
  return ResizeAxes(b, x, all, {.taps = taps, .coordinates = "asymmetric"});
}

}  // namespace

void AddResamplingOps(Registry& ops) {
  ops.Add("resize",
          "Changes the size of any axes by interpolation, to sizes or by scales. An empty roi, "
          "scales or sizes counts as absent. Interpolated integers are rounded and saturate. An "
          "axis that changes has fewer than 2^31 elements in x.",
          Resize)
      .Input("x", kAnyType, "The tensor.")
      .Attr("roi", Kind::kFloats,
            "For tf_crop_and_resize: where each axis starts, then where each ends, from 0 to 1.")
      .Attr("scales", Kind::kFloats, "A positive factor for each axis; sizes are rounded down.")
      .Attr("sizes", Kind::kInts, "The new size of each axis.")
      .Attr("axes", Kind::kInts, "The axes that those three speak of; all by default.")
      .Choice("mode", {"nearest", "linear", "cubic"}, "The filter along each axis.")
      .Choice("coordinate_transformation_mode",
              {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
               "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"},
              "Where result i samples x. half_pixel: (i + 0.5) / scale - 0.5. Its symmetric form "
              "keeps the centre in place when the size was rounded, and PyTorch's puts a single "
              "sample at 0. align_corners: evenly from the first element to the last. asymmetric: "
              "i / scale. tf_half_pixel_for_nn: (i + 0.5) / scale. tf_crop_and_resize: evenly "
              "over roi.")
      .Choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"},
              "How mode nearest rounds a position.")
      .Choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"},
              "The last two use one scale for all the axes: the smallest or the largest that "
              "sizes implies.")
      .Attr("antialias", Kind::kBool, false,
            "Widens a linear or cubic filter by the factor that an axis shrinks by.")
      .Attr("exclude_outside", Kind::kBool, false,
            "Leaves out what a filter covers beyond x's ends, instead of repeating them.")
      .Attr("cubic_coeff_a", Kind::kFloat, -0.75, "The cubic filter's slope at distance 1.")
      .Attr("extrapolation_value", Kind::kFloat, 0.0,
            "What tf_crop_and_resize gives for a sample outside x.")
      .Example(R"({"inputs": [{"values": [[0, 1], [1, 0]]}],
                   "attrs": {"sizes": [2, 4], "mode": "linear"}})");

  ops.Add("upsample",
          "Enlarges axes, as resize does with asymmetric coordinates and nearest_mode floor.",
          Upsample)
      .Input("x", kAnyType, "The tensor.")
      .Attr("scales", Kind::kFloats, "A factor of 1 or more for each axis.")
      .Required()
      .Choice("mode", {"nearest", "linear"}, "The filter along each axis.")
      .Example(R"({"inputs": [{"values": [[0, 1], [1, 0]]}], "attrs": {"scales": [1, 2]}})");

  AddGridOps(ops);
}

}  // namespace tensord
