// Convolutions over any number of spatial axes.
#include "kernels/ops/convolution.h"

#include <algorithm>

#include "kernels/graph/lower/matmul.h"
#include "kernels/graph/registry.h"
#include "kernels/ops/ops.h"
#include "kernels/ops/quantized_sums.h"

namespace tensord {
namespace {

Dims Spatial(const View& x) { return Dims(x.shape).subspan(2); }

// Checks x, the shape of w, group and the bias, if the operator `has_bias`, against each other.
absl::Status CheckChannels(const Args& args, Dims w, bool transposed, bool has_bias) {
  const View& x = args.Input("x");
  const int64_t groups = args.Int("group");
  if (x.rank() < 3) {
    return Invalid("x has shape ", FormatDims(x.shape),
                   ", but must be [batch, channels, spatial...], with a spatial axis at least");
  }
  if (groups < 1 || x.shape[1] % groups != 0) {
    return Invalid("group is ", groups, ", but must be positive and divide x's ", x.shape[1],
                   " channels");
  }
  int64_t filters = w.size() == x.shape.size() ? w[0] : 0;
  const bool fits =
      w.size() == x.shape.size() &&
      (transposed ? w[0] == x.shape[1] && !__builtin_mul_overflow(w[1], groups, &filters)
                  : w[1] == x.shape[1] / groups && filters % groups == 0);
  if (!fits) {
    return Invalid("w has shape ", FormatDims(w), ", but for x of shape ", FormatDims(x.shape),
                   " and group ", groups, " it must be ",
                   transposed ? absl::StrCat("[", x.shape[1], ", filters / group")
                              : absl::StrCat("[a multiple of group, ", x.shape[1] / groups),
                   ", a size for each spatial axis]");
  }
  if (has_bias && args.Has("b") && args.Input("b").shape != Shape{filters}) {
    return Invalid("b has shape ", FormatDims(args.Input("b").shape), ", but must be [", filters,
                   "]: one for each filter");
  }
  return absl::OkStatus();
}

std::optional<View> BiasOf(const Args& args) {
  return args.Has("b") ? std::optional(args.Input("b")) : std::nullopt;
}

absl::StatusOr<Views> LowerConv(Builder& b, const Args& args) {
  const View& x = args.Input("x");
  const View& w = args.Input("w");
  TD_ASSIGN_OR_RETURN(const Window window, ReadConvWindow(args, w.shape));
  return Views{Convolve(b, x, w, window, args.Int("group"), BiasOf(args))};
}

// Small enough that a few of them add up safely.
constexpr int64_t kLongest = int64_t{1} << 59;

// A list of `count` entries, which are `least` where it is not given.
absl::StatusOr<Shape> ReadList(const Args& args, std::string_view name, size_t count,
                               int64_t least) {
  if (!args.Has(name) || args.Ints(name).empty()) return Shape(count, least);
  const Dims list = args.Ints(name);
  if (list.size() != count) {
    return Invalid(name, " has ", list.size(), " entries, but must have ", count);
  }
  for (size_t i = 0; i < count; ++i) {
    if (list[i] < least || list[i] > kLongest) {
      return Invalid(name, "[", i, "] is ", list[i], ", but must be from ", least, " to 2^59");
    }
  }
  return Shape(list.begin(), list.end());
}

absl::StatusOr<Window> ReadTransposedWindow(const Args& args, Dims spatial, Dims kernel) {
  const size_t axes = spatial.size();
  if (args.Has("kernel_shape") && !args.Ints("kernel_shape").empty() &&
      args.Ints("kernel_shape") != kernel) {
    return Invalid("kernel_shape is ", FormatDims(args.Ints("kernel_shape")), ", but w has ",
                   FormatDims(kernel));
  }
  Window window = {.kernel = Shape(kernel.begin(), kernel.end())};
  TD_ASSIGN_OR_RETURN(window.strides, ReadList(args, "strides", axes, 1));
  TD_ASSIGN_OR_RETURN(window.dilations, ReadList(args, "dilations", axes, 1));
  TD_ASSIGN_OR_RETURN(const Shape pads, ReadList(args, "pads", 2 * axes, 0));
  TD_ASSIGN_OR_RETURN(const Shape extra, ReadList(args, "output_padding", axes, 0));
  // Some models list the batch and the channels in it too.
  const size_t listed = args.Has("output_shape") ? args.Ints("output_shape").size() : 0;
  TD_ASSIGN_OR_RETURN(const Shape wanted,
                      ReadList(args, "output_shape", listed == axes + 2 ? listed : axes, 0));
  const std::string_view auto_pad = args.Choice("auto_pad");
  if (auto_pad != "NOTSET" && std::ranges::max(pads) != 0) {
    return Invalid("pads is ", FormatDims(pads), ", but auto_pad is ", auto_pad,
                   "; give only one of them");
  }
  for (size_t i = 0; i < axes; ++i) {
    if (kernel[i] < 1 || kernel[i] > kLongest / window.dilations[i] ||
        spatial[i] > kLongest / window.strides[i]) {
      return Invalid("on spatial axis ", i, ", the kernel must not be empty, and neither it nor ",
                     "the result longer than 2^59");
    }
    const int64_t whole =
        (spatial[i] - 1) * window.strides[i] + (kernel[i] - 1) * window.dilations[i] + 1 + extra[i];
    int64_t before = pads[i];
    int64_t size = whole - pads[i] - pads[axes + i];
    if (listed != 0 || auto_pad.starts_with("SAME")) {
      size = listed != 0 ? wanted[wanted.size() - axes + i] : spatial[i] * window.strides[i];
      // A result that is longer than the windows reach grows at its end.
      const int64_t cut = std::max<int64_t>(0, whole - size);
      before = auto_pad == "SAME_UPPER" ? cut / 2 : cut - cut / 2;
    }
    if (size < 0 && spatial[i] > 0) {
      return Invalid("on spatial axis ", i, ", pads cut ", whole - size,
                     " elements from a result of only ", whole);
    }
    window.output.push_back(std::max<int64_t>(0, size));
    window.pads_before.push_back(before);
    window.pads_after.push_back(whole - size - before);
  }
  return window;
}

absl::StatusOr<Views> LowerConvTranspose(Builder& b, const Args& args) {
  TD_RETURN_IF_ERROR(
      CheckChannels(args, args.Input("w").shape, /*transposed=*/true, /*has_bias=*/true));
  const View& x = args.Input("x");
  const View& w = args.Input("w");
  TD_ASSIGN_OR_RETURN(const Window window, ReadTransposedWindow(args, Spatial(x), Spatial(w)));
  return Views{ConvolveTransposed(b, x, w, window, args.Int("group"), BiasOf(args))};
}

// One number, or one for each filter, along the first of `rank` axes.
absl::StatusOr<View> PerFilter(Builder& b, const Args& args, std::string_view name, int rank) {
  const View& x = args.Input(name);
  const int64_t filters = args.Input("w").shape[0];
  if (x.size() != 1 && x.shape != Shape{filters}) {
    return Invalid(name, " has shape ", FormatDims(x.shape),
                   ", but must be a single number, or one for each filter: [", filters, "]");
  }
  Shape shape(rank, 1);
  shape[0] = x.size();
  return Reshape(b, x, shape);
}

// Zero points come off first, so that the padding stands for a real zero.
absl::StatusOr<View> IntegerConvolution(Builder& b, const Args& args, bool has_bias) {
  TD_RETURN_IF_ERROR(CheckChannels(args, args.Input("w").shape, /*transposed=*/false, has_bias));
  View x = Cast(b, args.Input("x"), DType::kInt32);
  View w = Cast(b, args.Input("w"), DType::kInt32);
  TD_ASSIGN_OR_RETURN(const Window window,
                      ReadWindow(args, Spatial(args.Input("x")), Spatial(args.Input("w"))));
  if (args.Has("x_zero_point")) {
    TD_ASSIGN_OR_RETURN(const View zero_point, SingleInput(b, args, "x_zero_point"));
    x = Centered(b, x, zero_point);
  }
  if (args.Has("w_zero_point")) {
    TD_ASSIGN_OR_RETURN(const View zero_point, PerFilter(b, args, "w_zero_point", w.rank()));
    w = Centered(b, w, zero_point);
  }
  TD_RETURN_IF_ERROR(b.status());
  return Convolve(b, x, w, window, args.Int("group"), has_bias ? BiasOf(args) : std::nullopt);
}

absl::StatusOr<Views> LowerConvInteger(Builder& b, const Args& args) {
  TD_ASSIGN_OR_RETURN(const View sums, IntegerConvolution(b, args, /*has_bias=*/false));
  return Views{sums};
}

absl::StatusOr<Views> LowerQLinearConv(Builder& b, const Args& args) {
  TD_ASSIGN_OR_RETURN(const View sums, IntegerConvolution(b, args, /*has_bias=*/true));
  TD_ASSIGN_OR_RETURN(const View x_scale, SingleInput(b, args, "x_scale"));
  TD_ASSIGN_OR_RETURN(const View w_scale, PerFilter(b, args, "w_scale", sums.rank() - 1));
  TD_ASSIGN_OR_RETURN(const View y_scale, SingleInput(b, args, "y_scale"));
  TD_ASSIGN_OR_RETURN(const View zero_point, SingleInput(b, args, "y_zero_point"));
  return Views{Requantized(b, sums, Div(b, Mul(b, x_scale, w_scale), y_scale), zero_point)};
}

Schema& WithGroupsAndWindow(Schema& schema) {
  return WithWindow(schema).Attr(
      "group", Kind::kInt, 1.0,
      "Channels and filters form this many groups, and a filter reads only its own.");
}

constexpr std::string_view kImage = "[batch, channels, spatial...].";
constexpr std::string_view kWeights = "[filters, channels / group, kernel...].";

}  // namespace

Schema& WithConvParameters(Schema& schema) {
  return WithGroupsAndWindow(schema.Input("x", kFloatTypes, kImage)
                                 .InputLike("w", "x", kWeights)
                                 .InputLike("b", "x", "[filters], added to the results.")
                                 .Optional());
}

absl::StatusOr<Window> ReadConvWindow(const Args& args, Dims w) {
  TD_RETURN_IF_ERROR(CheckChannels(args, w, /*transposed=*/false, /*has_bias=*/true));
  return ReadWindow(args, Spatial(args.Input("x")), w.subspan(2));
}

void AddConvolutionOps(Registry& ops) {
  constexpr std::string_view kSingle = "One number.";
  constexpr std::string_view kPerFilter = "One number, or one for each filter.";

  WithConvParameters(
      ops.Add("conv",
              "Slides each filter over x, without flipping it, and gives [batch, filters, "
              "spatial...]. The padding is zeros. Half floats add up in float32.",
              LowerConv))
      .Example(R"({"inputs": [{"dtype": "float32", "values": [[[1, 2, 3, 4]]]},
                              {"dtype": "float32", "values": [[[1, -1]]]}],
                   "attrs": {"pads": [1, 0]}})");

  WithGroupsAndWindow(
      ops.Add(
             "conv_transpose",
             "The transpose of conv: each element of x adds a multiple of the kernel to the "
             "result. "
             "A spatial size becomes (size - 1) * stride + (kernel - 1) * dilation + 1 + "
             "output_padding, less its pads, which here are cut off. With SAME_UPPER or SAME_LOWER "
             "it becomes size * stride.",
             LowerConvTranspose)
          .Input("x", kFloatTypes, kImage)
          .InputLike("w", "x", "[channels, filters / group, kernel...].")
          .InputLike("b", "x", "[filters], added to the results.")
          .Optional())
      .Attr("output_padding", Kind::kInts, "Elements added at the end of each spatial axis.")
      .Attr("output_shape", Kind::kInts, "The result's spatial sizes, which then decide the pads.")
      .Example(R"({"inputs": [{"dtype": "float32", "values": [[[1, 2, 3]]]},
                              {"dtype": "float32", "values": [[[1, 1]]]}],
                   "attrs": {"strides": [2]}})");

  WithGroupsAndWindow(
      ops.Add("conv_integer",
              "conv of x - x_zero_point and w - w_zero_point, in int32. A zero point "
              "is 0 unless it is given.",
              LowerConvInteger)
          .Input("x", kByteTypes, kImage)
          .Input("w", kByteTypes, kWeights)
          .InputLike("x_zero_point", "x", kSingle)
          .Optional()
          .InputLike("w_zero_point", "w", kPerFilter)
          .Optional())
      .Example(R"({"inputs": [{"dtype": "uint8", "values": [[[1, 2, 3, 4]]]},
                              {"dtype": "uint8", "values": [[[2, 1]]]}],
                   "attrs": {"x_zero_point": 1}})");

  WithGroupsAndWindow(
      ops.Add("q_linear_conv",
              "conv of quantised tensors, each of which stands for (x - zero_point) * scale. The "
              "result is rounded to the nearest even and saturates, in y_zero_point's dtype.",
              LowerQLinearConv)
          .Input("x", kByteTypes, kImage)
          .Input("x_scale", {DType::kFloat32}, kSingle)
          .InputLike("x_zero_point", "x", kSingle)
          .Input("w", kByteTypes, kWeights)
          .Input("w_scale", {DType::kFloat32}, kPerFilter)
          .InputLike("w_zero_point", "w", kPerFilter)
          .Input("y_scale", {DType::kFloat32}, kSingle)
          .Input("y_zero_point", kByteTypes, kSingle)
          .Input("b", {DType::kInt32}, "[filters], in units of x_scale * w_scale.")
          .Optional())
      .Example(R"({"inputs": [{"dtype": "uint8", "values": [[[1, 2, 3, 4]]]},
                              {"dtype": "float32", "values": 0.5}, {"dtype": "uint8", "values": 1},
                              {"dtype": "uint8", "values": [[[2, 1]]]},
                              {"dtype": "float32", "values": 0.25}, {"dtype": "uint8", "values": 0},
                              {"dtype": "float32", "values": 0.125},
                              {"dtype": "uint8", "values": 10}]})");
}

}  // namespace tensord
