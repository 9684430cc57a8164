// Softmax, and the operators that rescale a tensor by its own statistics.
#include "kernels/graph/lower/map.h"
#include "kernels/graph/lower/reduce.h"
#include "kernels/graph/lower/views.h"
#include "kernels/ops/checks.h"
#include "kernels/ops/ops.h"

namespace tensord {
namespace {

template <bool kLog>
absl::StatusOr<Views> SoftmaxOp(Builder& b, const Args& args) {
  const View& x = args.Input("input");
  TD_ASSIGN_OR_RETURN(const int axis, ResolveAxis("axis", args.Int("axis"), x, "input"));
  return Views{Softmax(b, x, axis, kLog)};
}

absl::StatusOr<Views> Hardmax(Builder& b, const Args& args) {
  const View& x = args.Input("input");
  TD_ASSIGN_OR_RETURN(const int axis, ResolveAxis("axis", args.Int("axis"), x, "input"));
  if (x.size() == 0) return Views{x};
  Shape along(x.rank() - axis, 1);
  along[0] = x.shape[axis];
  const View positions = Reshape(b, Iota(b, DType::kInt64, x.shape[axis]), along);
  const View best = Unsqueeze(b, ArgReduce(b, FoldOp::kMax, x, axis), axis);
  return Views{Cast(b, Equal(b, positions, best), x.dtype)};
}

// What to compute in: float32, unless x or `stash_type` asks for more.
absl::StatusOr<DType> WorkingType(const Args& args, const View& x) {
  const DType stash = args.Has("stash_type") ? args.Type("stash_type") : DType::kFloat32;
  if (!kFloatTypes.contains(stash)) {
    return Invalid("stash_type is ", stash, ", but must be one of ", kFloatTypes.ToString());
  }
  return stash == DType::kFloat64 || x.dtype == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
}

// The parameter `name` in `dtype`, if it is given. It must broadcast to x.
absl::StatusOr<std::optional<View>> Broadcasting(Builder& b, const Args& args,
                                                 std::string_view name, DType dtype) {
  if (!args.Has(name)) return std::nullopt;
  const View& x = args.Input("x");
  const View& given = args.Input(name);
  if (BroadcastShapes(given.shape, x.shape) == x.shape) return Cast(b, given, dtype);
  return Invalid(name, " has shape ", FormatDims(given.shape),
                 ", but must broadcast to that of x, ", FormatDims(x.shape));
}

// A parameter that broadcasts to x as one row [1, length], unless it varies before `axis` too.
std::optional<View> AsRow(Builder& b, View parameter, const View& x, int axis) {
  const Dims row = Dims(x.shape).subspan(axis);
  while (parameter.rank() > std::ssize(row)) {
    if (parameter.shape[0] != 1) return std::nullopt;
    parameter = Select(parameter, 0, 0);
  }
  return Reshape(b, BroadcastTo(b, parameter, row), {1, -1});
}

// Over the axes from `axis` on, with the statistics in x's rank.
Normalized NormalizeTrailing(Builder& b, const View& x, int axis, Normalization how) {
  Shape reduced = x.shape;
  std::fill(reduced.begin() + axis, reduced.end(), 1);
  if (x.size() == 0) {
    const View nothing = how.statistics ? Full(b, x.dtype, reduced, NAN) : x;
    return {x, nothing, nothing};
  }
  std::optional<View> scale = std::move(how.scale);
  std::optional<View> bias = std::move(how.bias);
  how.scale = AsRow(b, *scale, x, axis);
  how.bias = how.scale && bias ? AsRow(b, *bias, x, axis) : std::nullopt;
  Normalized result = Normalize(b, Reshape(b, x, {Product(x.shape, 0, axis), -1}), how);
  result.y = Reshape(b, result.y, x.shape);
  if (!how.scale) result.y = Mul(b, result.y, *scale);
  if (bias && !how.bias) result.y = Add(b, result.y, *bias);
  if (how.statistics) {
    result.mean = Reshape(b, result.mean, reduced);
    result.inverse_deviation = Reshape(b, result.inverse_deviation, reduced);
  }
  return result;
}

absl::StatusOr<Views> LayerNormalization(Builder& b, const Args& args) {
  const View& x = args.Input("x");
  TD_ASSIGN_OR_RETURN(const int axis, ResolveAxis("axis", args.Int("axis"), x));
  TD_ASSIGN_OR_RETURN(const DType working, WorkingType(args, x));
  Normalization how = {.epsilon = args.Float("epsilon"),
                       .statistics = args.Wants(1) || args.Wants(2)};
  TD_ASSIGN_OR_RETURN(how.scale, Broadcasting(b, args, "scale", working));
  TD_ASSIGN_OR_RETURN(how.bias, Broadcasting(b, args, "b", working));
  const Normalized result = NormalizeTrailing(b, Cast(b, x, working), axis, how);
  const View y = Cast(b, result.y, x.dtype);
  if (!how.statistics) return Views{y};
  const DType stash = args.Has("stash_type") ? args.Type("stash_type") : DType::kFloat32;
  return Views{y, Cast(b, result.mean, stash), Cast(b, result.inverse_deviation, stash)};
}

absl::StatusOr<Views> RmsNormalization(Builder& b, const Args& args) {
  const View& x = args.Input("x");
  const DType result = args.Input("scale").dtype;
  TD_ASSIGN_OR_RETURN(const int axis, ResolveAxis("axis", args.Int("axis"), x));
  TD_ASSIGN_OR_RETURN(DType working, WorkingType(args, x));
  if (result == DType::kFloat64) working = result;
  Normalization how = {.norm = Norm::kRootMeanSquare, .epsilon = args.Float("epsilon")};
  TD_ASSIGN_OR_RETURN(how.scale, Broadcasting(b, args, "scale", working));
  return Views{Cast(b, NormalizeTrailing(b, Cast(b, x, working), axis, how).y, result)};
}

absl::Status CheckHasChannels(const Named& x) {
  if (x.view.rank() >= 2) return absl::OkStatus();
  return Invalid(x.name, " has shape ", FormatDims(x.view.shape),
                 ", but must be [batch, channels, ...]");
}

absl::Status CheckPerChannel(const Args& args, std::initializer_list<std::string_view> names,
                             int64_t channels) {
  for (const std::string_view name : names) {
    const Shape& shape = args.Input(name).shape;
    if (shape == Shape{channels}) continue;
    return Invalid(name, " has shape ", FormatDims(shape), ", but must be [", channels,
                   "], one for each channel");
  }
  return absl::OkStatus();
}

// `scale` and `bias` have one element for each channel, or for each group.
View NormalizeGroups(Builder& b, const View& x, int64_t groups, const View& scale, const View& bias,
                     double epsilon, DType working) {
  if (x.size() == 0) return x;
  const Normalization how = {.epsilon = epsilon,
                             .scale = Reshape(b, Cast(b, scale, working), {groups, -1}),
                             .bias = Reshape(b, Cast(b, bias, working), {groups, -1})};
  const View rows = Reshape(b, Cast(b, x, working), {x.shape[0] * groups, -1});
  return Cast(b, Reshape(b, Normalize(b, rows, how).y, x.shape), x.dtype);
}

absl::StatusOr<Views> GroupNormalization(Builder& b, const Args& args) {
  const View& x = args.Input("x");
  TD_RETURN_IF_ERROR(CheckHasChannels(NamedInput(args, "x")));
  const int64_t groups = args.Int("num_groups");
  if (groups < 1 || x.shape[1] % groups != 0) {
    return Invalid("num_groups is ", groups, ", but must be positive and divide the ", x.shape[1],
                   " channels of x");
  }
  const View& scale = args.Input("scale");
  const View& bias = args.Input("bias");
  if (scale.shape != Shape{groups} || bias.shape != scale.shape) {
    TD_RETURN_IF_ERROR(CheckPerChannel(args, {"scale", "bias"}, x.shape[1]));
  }
  TD_ASSIGN_OR_RETURN(const DType working, WorkingType(args, x));
  return Views{NormalizeGroups(b, x, groups, scale, bias, args.Float("epsilon"), working)};
}

absl::StatusOr<Views> InstanceNormalization(Builder& b, const Args& args) {
  const View& x = args.Input("input");
  TD_RETURN_IF_ERROR(CheckHasChannels(NamedInput(args, "input")));
  TD_RETURN_IF_ERROR(CheckPerChannel(args, {"scale", "b"}, x.shape[1]));
  return Views{NormalizeGroups(b, x, x.shape[1], args.Input("scale"), args.Input("b"),
                               args.Float("epsilon"),
                               x.dtype == DType::kFloat64 ? x.dtype : DType::kFloat32)};
}

absl::StatusOr<Views> BatchNormalization(Builder& b, const Args& args) {
  const View& x = args.Input("x");
  if (x.rank() == 0) return Invalid("x is a scalar, but must be [batch] or [batch, channels, ...]");
  const int64_t channels = x.rank() > 1 ? x.shape[1] : 1;
  TD_RETURN_IF_ERROR(CheckPerChannel(args, {"scale", "b", "input_mean", "input_var"}, channels));
  const View wide = Widen(b, x);
  Shape along(std::max(1, x.rank() - 1), 1);
  along[0] = channels;
  const auto per_channel = [&](std::string_view name) {
    return Reshape(b, Cast(b, args.Input(name), wide.dtype), along);
  };

  Views results = {x, args.Input("input_mean"), args.Input("input_var")};
  Moments moments;
  if (args.Bool("training_mode")) {
    Shape axes = {0};
    for (int axis = 2; axis < x.rank(); ++axis) axes.push_back(axis);
    moments = MomentsOf(b, wide, axes);
    const double momentum = args.Float("momentum");
    const auto update = [&](const View& running, const View& current) {
      const View old = Widen(b, running);
      const View flat = Cast(b, Reshape(b, current, {channels}), old.dtype);
      return Cast(b, Add(b, Mul(b, old, momentum), Mul(b, flat, 1 - momentum)), running.dtype);
    };
    results[1] = update(results[1], moments.mean);
    results[2] = update(results[2], moments.variance);
  } else {
    moments.centered = Sub(b, wide, per_channel("input_mean"));
    moments.variance = per_channel("input_var");
  }
  const View deviation = Sqrt(b, Add(b, moments.variance, args.Float("epsilon")));
  const View scaled = Mul(b, moments.centered, Div(b, per_channel("scale"), deviation));
  results[0] = Cast(b, Add(b, scaled, per_channel("b")), x.dtype);
  return results;
}

absl::StatusOr<Views> LpNormalization(Builder& b, const Args& args) {
  const View& x = args.Input("input");
  TD_ASSIGN_OR_RETURN(const int axis, ResolveAxis("axis", args.Int("axis"), x, "input"));
  const int64_t p = args.Int("p");
  if (p != 1 && p != 2) return Invalid("p is ", p, ", but must be 1 or 2");
  return Views{UnitLength(b, x, axis, static_cast<int>(p))};
}

absl::StatusOr<Views> MeanVarianceNormalization(Builder& b, const Args& args) {
  const View& x = args.Input("x");
  Shape axes =
      args.Has("axes") ? Shape(args.Ints("axes").begin(), args.Ints("axes").end()) : Shape{0, 2, 3};
  for (int axis = 0; args.Has("axes") && args.Ints("axes").empty() && axis < x.rank(); ++axis) {
    axes.push_back(axis);
  }
  TD_ASSIGN_OR_RETURN(axes, ResolveAxes("axes", axes, x));
  if (x.size() == 0) return Views{x};
  const Moments moments = MomentsOf(b, x, axes);
  const View divisor = Add(b, Sqrt(b, moments.variance), args.Float("epsilon"));
  return Views{Cast(b, Div(b, moments.centered, divisor), x.dtype)};
}

void AddAlongAxis(Registry& ops, std::string_view name, std::string_view doc, Lowering lowering) {
  ops.Add(name, doc, lowering)
      .Input("input", kFloatTypes, "The scores.")
      .AlsoCalled({"x"})
      .Attr("axis", Kind::kInt, -1.0, "The axis whose elements compete.")
      .Example(R"({"inputs": [{"values": [[1, 2, 3], [0, 0, 0]]}]})");
}

constexpr double kEpsilon = 1e-5;
constexpr std::string_view kEpsilonDoc = "Added to the variance, before the root.";
constexpr std::string_view kStashDoc =
    "float64 computes in that; otherwise all but float64 inputs compute in float32.";
constexpr std::string_view kFirstAxisDoc = "The first of the axes to normalise over.";

}  // namespace

void AddNormalizationOps(Registry& ops) {
  AddAlongAxis(ops, "softmax",
               "exp(x) / sum(exp(x)) along an axis, accurate under any common offset. A line that "
               "holds NaN or infinity, or nothing but -infinity, gives NaN.",
               SoftmaxOp<false>);
  AddAlongAxis(ops, "log_softmax",
               "x - log(sum(exp(x))) along an axis, accurate under any common offset.",
               SoftmaxOp<true>);
  AddAlongAxis(ops, "hardmax", "1 at the first largest element along an axis, and 0 elsewhere.",
               Hardmax);

  ops.Add("layer_normalization",
          "(x - mean) / sqrt(variance + epsilon) * scale + b, with the mean and the variance taken "
          "over the axes from axis on. The outputs mean and inv_std_dev keep those axes, with size "
          "1, and have the dtype stash_type, float32 by default.",
          LayerNormalization)
      .Input("x", kFloatTypes, "The tensor to normalise.")
      .InputLike("scale", "x", "The factors, which broadcast to x.")
      .InputLike("b", "x", "The offsets, which broadcast to x.")
      .Optional()
      .AlsoCalled({"bias"})
      .Attr("axis", Kind::kInt, -1.0, kFirstAxisDoc)
      .Attr("epsilon", Kind::kFloat, kEpsilon, kEpsilonDoc)
      .Attr("stash_type", Kind::kDType, kStashDoc)
      .Outputs({"y", "mean", "inv_std_dev"}, 1)
      .Example(
          R"({"inputs": [{"values": [[1, 2, 3], [2, 4, 9]]}], "attrs": {"scale": [1, 1, 2]}})");

  ops.Add("rms_normalization",
          "x / sqrt(mean(x * x) + epsilon) * scale, with the mean taken over the axes from axis "
          "on. The result has scale's dtype.",
          RmsNormalization)
      .Input("x", kFloatTypes, "The tensor to normalise.")
      .Input("scale", kFloatTypes, "The factors, which broadcast to x.")
      .Attr("axis", Kind::kInt, -1.0, kFirstAxisDoc)
      .Attr("epsilon", Kind::kFloat, kEpsilon, "Added to the mean square, before the root.")
      .Attr("stash_type", Kind::kDType, kStashDoc)
      .Example(R"({"inputs": [{"values": [[1, 2, 3], [2, 4, 9]]},
                              {"dtype": "float32", "values": [1, 1, 2]}]})");

  ops.Add("group_normalization",
          "Gives each group of channels of each sample a mean of 0 and a variance of 1, then "
          "multiplies each channel by its scale and adds its bias.",
          GroupNormalization)
      .Input("x", kFloatTypes, "The samples, [batch, channels, ...].")
      .InputLike("scale", "x", "A factor for each channel, or for each group.")
      .InputLike("bias", "x", "As many offsets.")
      .Attr("num_groups", Kind::kInt, "The number of groups, which divides that of the channels.")
      .Required()
      .Attr("epsilon", Kind::kFloat, kEpsilon, kEpsilonDoc)
      .Attr("stash_type", Kind::kDType, kStashDoc)
      .Example(R"({"inputs": [{"values": [[[1, 2], [3, 6]]]}],
                   "attrs": {"scale": [1, 2], "bias": [0, 1], "num_groups": 1}})");

  ops.Add("instance_normalization",
          "Gives each channel of each sample a mean of 0 and a variance of 1, then multiplies it "
          "by its scale and adds its b.",
          InstanceNormalization)
      .Input("input", kFloatTypes, "The samples, [batch, channels, ...].")
      .AlsoCalled({"x"})
      .InputLike("scale", "input", "A factor for each channel.")
      .InputLike("b", "input", "An offset for each channel.")
      .AlsoCalled({"bias"})
      .Attr("epsilon", Kind::kFloat, kEpsilon, kEpsilonDoc)
      .Example(R"({"inputs": [{"values": [[[1, 2], [3, 6]]]}],
                   "attrs": {"scale": [1, 2], "b": [0, 1]}})");

  ops.Add("batch_normalization",
          "(x - mean) / sqrt(variance + epsilon) * scale + b for each channel. The statistics are "
          "input_mean and input_var, or in training mode those of x itself; then running_mean and "
          "running_var are the given ones moved towards x's, and otherwise they are unchanged.",
          BatchNormalization)
      .Input("x", kFloatTypes, "The samples, [batch, channels, ...]; [batch] is one channel.")
      .Input("scale", kFloatTypes, "A factor for each channel.")
      .InputLike("b", "scale", "An offset for each channel.")
      .AlsoCalled({"bias"})
      .Input("input_mean", kFloatTypes, "The running mean of each channel.")
      .InputLike("input_var", "input_mean", "The running variance of each channel.")
      .Attr("epsilon", Kind::kFloat, kEpsilon, kEpsilonDoc)
      .Attr("momentum", Kind::kFloat, 0.9, "The share of the given statistics in the new ones.")
      .Attr("training_mode", Kind::kBool, 0.0, "Normalises by the statistics of x.")
      .Outputs({"y", "running_mean", "running_var"}, 1)
      .Example(R"({"inputs": [{"values": [[1, 2], [3, 6]]},
                              {"dtype": "float32", "values": [1, 2]},
                              {"dtype": "float32", "values": [0, 1]},
                              {"dtype": "float32", "values": [2, 4]},
                              {"dtype": "float32", "values": [1, 4]}]})");

  ops.Add("lp_normalization",
          "Divides each line along an axis by its L1 or L2 norm, which may lie outside the "
          "dtype's range. A line of zeros stays as it is.",
          LpNormalization)
      .Input("input", kFloatTypes, "The tensor to normalise.")
      .AlsoCalled({"x"})
      .Attr("axis", Kind::kInt, -1.0, "The axis to take the norm along.")
      .Attr("p", Kind::kInt, 2.0, "1 or 2.")
      .Example(R"({"inputs": [{"values": [[3, 4], [0, 0]]}]})");

  ops.Add("mean_variance_normalization",
          "(x - mean) / (sqrt(variance) + epsilon), with the mean and the variance taken over "
          "some axes.",
          MeanVarianceNormalization)
      .Input("x", kFloatTypes, "The tensor to normalise.")
      .Attr("axes", Kind::kInts, "The axes to normalise over: [0, 2, 3] if absent, all if empty.")
      .Attr("epsilon", Kind::kFloat, 1e-9, "Added to the standard deviation.")
      .Example(R"({"inputs": [{"values": [[1, 2], [3, 6]]}], "attrs": {"axes": [0]}})");
}

}  // namespace tensord
