// Fourier transforms, and the windows and filters that go with them. All compute in float64.
#include <bit>
#include <cmath>

#include "kernels/graph/lower/map.h"
#include "kernels/graph/lower/movement.h"
#include "kernels/graph/primitives/fourier.h"
#include "kernels/ops/ops.h"
#include "kernels/ops/spatial.h"

namespace tensord {
namespace {

constexpr DType kReal = DType::kFloat64;
constexpr int64_t kLongestTransform = int64_t{1} << 31;
// A pass costs its radix for each element. Past this, a convolution is quicker.
constexpr int64_t kLargestRadix = 61;

View Roots(Builder& b, const UnitRoots& op) { return EmitItems(b, op, {}, kReal, {op.count, 2}); }

// Empty if `length` has a large prime factor.
Shape Radices(int64_t length) {
  if (length == 1) return {1};
  Shape radices;
  for (; length % 4 == 0; length /= 4) radices.push_back(4);
  for (int64_t radix = 2; radix <= kLargestRadix; ++radix) {
    for (; length % radix == 0; length /= radix) radices.push_back(radix);
  }
  return length == 1 ? radices : Shape();
}

// The functions below take [outer, elements, inner, 1 or 2], and transform its second axis.

// `roots` are those of a length that has Radices.
View RunPasses(Builder& b, View x, const View& roots, bool inverse) {
  if (!b.ok()) return x;
  const int64_t length = roots.shape[0];
  int64_t span = 1;
  for (const int64_t radix : Radices(length)) {
    const FourierPass op = {.outer = x.shape[0],
                            .length = length,
                            .inner = x.shape[2],
                            .given = x.shape[1],
                            .parts = static_cast<int>(x.shape[3]),
                            .radix = radix,
                            .span = span,
                            .groups = length / (radix * span),
                            .inverse = inverse};
    x = EmitItems(b, op, {x, roots}, kReal, {op.outer, length, op.inner, 2});
    span *= radix;
  }
  return x;
}

// `y` is complex.
View ComplexProduct(Builder& b, const View& x, const View& y) {
  if (!b.ok()) return x;
  if (x.shape[3] == 1) return Mul(b, x, y);
  const View x_re = SliceView(x, 3, 0, 1);
  const View x_im = SliceView(x, 3, 1, 1);
  const View y_re = SliceView(y, 3, 0, 1);
  const View y_im = SliceView(y, 3, 1, 1);
  return Concat(b,
                {Sub(b, Mul(b, x_re, y_re), Mul(b, x_im, y_im)),
                 Add(b, Mul(b, x_re, y_im), Mul(b, x_im, y_re))},
                3);
}

// Bluestein's method: as jk = (j² + k² - (k - j)²) / 2, a transform is a convolution with a chirp,
// which transforms of a power of two can do.
View ByConvolution(Builder& b, const View& x, int64_t length, bool inverse) {
  const int64_t reach = 2 * length - 1;
  const auto padded = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(reach)));
  const View roots = Roots(b, {.count = padded, .period = padded});
  const View falling = Reshape(
      b, Roots(b, {.count = reach, .period = 2 * length, .first = 1 - length, .squared = true}),
      {1, reach, 1, 2});
  constexpr double kConjugate[] = {1, -1};
  const View rising = Mul(b, falling, b.AddConstant(kReal, {2}, kConjugate));
  if (!b.ok()) return x;
  const View& chirp = inverse ? rising : falling;
  const View filter =
      Div(b, RunPasses(b, inverse ? falling : rising, roots, false), static_cast<double>(padded));
  const View turned = ComplexProduct(b, x, SliceView(chirp, 1, length - 1, x.shape[1]));
  const View spectrum = ComplexProduct(b, RunPasses(b, turned, roots, false), filter);
  const View convolved = RunPasses(b, spectrum, roots, true);
  if (!b.ok()) return x;
  return ComplexProduct(b, SliceView(convolved, 1, length - 1, length),
                        SliceView(chirp, 1, length - 1, length));
}

// The unscaled transform of x, which is not empty and is padded with zeros to `length`.
absl::StatusOr<View> Transform(Builder& b, const View& x, int64_t length, bool inverse) {
  if (length > kLongestTransform) {
    return Invalid("the transform has length ", length, ", but may have at most 2^31");
  }
  if (!b.ok()) return b.status();
  View y = Radices(length).empty()
               ? ByConvolution(b, x, length, inverse)
               : RunPasses(b, x, Roots(b, {.count = length, .period = length}), inverse);
  if (!b.ok()) return b.status();
  return y;
}

// Doubles each frequency that stands for its mirror image too. The real part of the inverse
// transform is then that of the whole spectrum.
View CountMirrorImages(Builder& b, const View& x, int64_t length) {
  const View k = Reshape(b, Iota(b, kReal, x.shape[1]), {1, x.shape[1], 1, 1});
  const View alone = Or(b, Equal(b, k, 0), Equal(b, k, static_cast<double>(length) / 2));
  return Where(b, alone, x, Mul(b, x, 2));
}

absl::Status RequireComplexAxis(std::string_view name, const View& x) {
  if (x.rank() >= 2 && (x.shape.back() == 1 || x.shape.back() == 2)) return absl::OkStatus();
  return Invalid(name, " has shape ", FormatDims(x.shape),
                 ", but must end in an axis of 1 for real numbers or 2 for complex ones");
}

absl::StatusOr<Views> Dft(Builder& b, const Args& args) {
  const View& input = args.Input("input");
  TD_RETURN_IF_ERROR(RequireComplexAxis("input", input));
  TD_ASSIGN_OR_RETURN(const int axis, ResolveAxis("axis", args.Int("axis"), input, "input"));
  const int last = input.rank() - 1;
  if (axis == last) return Invalid("axis is the last, which holds the parts of complex numbers");
  const bool inverse = args.Bool("inverse");
  const bool half_in = inverse && args.Bool("onesided");
  const bool half_out = !inverse && args.Bool("onesided");
  const int64_t size = input.shape[axis];
  int64_t length = half_in ? SizeProduct({2, std::max<int64_t>(size - 1, 0)}) : size;
  if (args.Has("dft_length")) {
    TD_ASSIGN_OR_RETURN(length, IntAtLeast(args, "dft_length", 1));
  } else if (half_in && size == 1) {
    return Invalid("input has one frequency, so dft_length is needed");
  }
  Shape shape = input.shape;
  shape[axis] = half_out && length > 0 ? length / 2 + 1 : length;
  shape[last] = half_in ? 1 : 2;
  if (input.size() == 0) return Views{Full(b, input.dtype, shape, 0)};

  const int64_t used = std::min(size, half_in ? length / 2 + 1 : length);
  View x = Reshape(b, Cast(b, SliceView(input, axis, 0, used), kReal),
                   {Product(shape, 0, axis), used, Product(shape, axis + 1, last), -1});
  if (half_in) x = CountMirrorImages(b, x, length);
  TD_ASSIGN_OR_RETURN(View y, Transform(b, x, length, inverse));
  y = SliceView(SliceView(y, 1, 0, shape[axis]), 3, 0, shape[last]);
  if (inverse) y = Div(b, y, static_cast<double>(length));
  return Views{Reshape(b, Cast(b, y, input.dtype), shape)};
}

absl::StatusOr<Views> Stft(Builder& b, const Args& args) {
  View signal = args.Input("signal");
  if (signal.rank() == 2) signal = Unsqueeze(b, signal, 2);
  if (signal.rank() != 3) return RequireInputRank(args, "signal", 3, "[batch, samples, 1 or 2]");
  TD_RETURN_IF_ERROR(RequireComplexAxis("signal", signal));
  TD_ASSIGN_OR_RETURN(const int64_t step, IntAtLeast(args, "frame_step", 1));
  const int64_t samples = signal.shape[1];
  int64_t length = args.Has("window") ? args.Input("window").size() : samples;
  if (args.Has("frame_length")) length = args.Int("frame_length");
  if (length < 1 || (length > samples && samples > 0)) {
    return Invalid("frames have length ", length, ", but must have from 1 to the signal's ",
                   samples, " samples");
  }
  TD_RETURN_IF_ERROR(RequireInputShape(args, "window", {length}, "[frame_length]"));
  const int64_t count = samples == 0 ? 0 : (samples - length) / step + 1;
  const Shape shape = {signal.shape[0], count, args.Bool("onesided") ? length / 2 + 1 : length, 2};
  if (HoldsNothing(shape)) return Views{Full(b, signal.dtype, shape, 0)};

  View frames = Unsqueeze(b, Cast(b, signal, kReal), 1);
  frames.shape[1] = count;
  frames.shape[2] = length;
  frames.strides[1] = count > 1 ? step * frames.strides[2] : 0;
  TD_RETURN_IF_ERROR(CheckedByteSize(kReal, frames.shape).status());
  if (args.Has("window")) {
    frames = Mul(b, frames, Unsqueeze(b, Cast(b, args.Input("window"), kReal), 1));
  }
  const View rows = Reshape(b, frames, {-1, length, 1, signal.shape[2]});
  TD_ASSIGN_OR_RETURN(const View y, Transform(b, rows, length, false));
  return Views{Reshape(b, Cast(b, SliceView(y, 1, 0, shape[2]), signal.dtype), shape)};
}

absl::StatusOr<DType> OutputType(const Args& args) {
  if (!args.Has("output_datatype")) return DType::kFloat32;
  const DType dtype = args.Type("output_datatype");
  if (dtype == DType::kBool) return Invalid("output_datatype is bool, but must be numeric");
  return dtype;
}

// a0 - a1 cos(t) + a2 cos(2t), over one turn.
absl::StatusOr<Views> CosineWindow(Builder& b, const Args& args, double a0, double a1, double a2) {
  TD_ASSIGN_OR_RETURN(const int64_t size, IntAtLeast(args, "size", 0));
  TD_ASSIGN_OR_RETURN(const DType dtype, OutputType(args));
  const int64_t period = args.Bool("periodic") ? size : size - 1;
  if (period < 1) return Views{Full(b, dtype, {size}, 1)};
  const View roots = Roots(b, {.count = size, .period = period});
  if (!b.ok()) return b.status();
  const View cosine = Select(roots, 1, 0);
  const View slope = Sub(b, Mul(b, cosine, 2 * a2), a1);
  return Views{Cast(b, Add(b, Mul(b, slope, cosine), a0 - a2), dtype)};
}

absl::StatusOr<Views> HannWindow(Builder& b, const Args& args) {
  return CosineWindow(b, args, 0.5, 0.5, 0);
}

absl::StatusOr<Views> HammingWindow(Builder& b, const Args& args) {
  return CosineWindow(b, args, args.Float("alpha"), args.Float("beta"), 0);
}

absl::StatusOr<Views> BlackmanWindow(Builder& b, const Args& args) {
  return CosineWindow(b, args, 0.42, 0.5, 0.08);
}

absl::StatusOr<Views> MelWeightMatrix(Builder& b, const Args& args) {
  TD_ASSIGN_OR_RETURN(const int64_t bands, IntAtLeast(args, "num_mel_bins", 0));
  TD_ASSIGN_OR_RETURN(const int64_t length, IntAtLeast(args, "dft_length", 1));
  TD_ASSIGN_OR_RETURN(const int64_t rate, IntAtLeast(args, "sample_rate", 1));
  TD_ASSIGN_OR_RETURN(const DType dtype, OutputType(args));
  const double low = args.Float("lower_edge_hertz");
  const double high = args.Float("upper_edge_hertz");
  if (!(low >= 0 && low <= high && std::isfinite(high))) {
    return Invalid("the edges are ", low, " and ", high,
                   " hertz, but must be finite, in order and not negative");
  }
  const Shape shape = {length / 2 + 1, bands};
  TD_RETURN_IF_ERROR(CheckedByteSize(kReal, shape).status());
  if (bands == 0) return Views{Full(b, dtype, shape, 0)};

  // Mels are proportional to log(1 + hertz / 700).
  const double first = std::log1p(low / 700);
  const double step = (std::log1p(high / 700) - first) / static_cast<double>(bands + 2);
  const View mels = Add(b, Mul(b, Iota(b, kReal, bands + 2), step), first);
  const View hertz = Max(b, Mul(b, Apply(b, MapOp::kExpm1, {mels}), 700), low);
  const View exact =
      Div(b, Mul(b, hertz, static_cast<double>(length) + 1), static_cast<double>(rate));
  const View edges = Apply(b, MapOp::kFloor, {exact});
  if (!b.ok()) return b.status();
  const View left = SliceView(edges, 0, 0, bands);
  const View peak = SliceView(edges, 0, 1, bands);
  const View right = SliceView(edges, 0, 2, bands);
  const View bin = Unsqueeze(b, Iota(b, kReal, shape[0]), 1);
  // How far a bin lies from the peak, as a part of that side. A side of no width has only the peak.
  const View below = Div(b, Sub(b, peak, bin), Max(b, Sub(b, peak, left), 1));
  const View above = Div(b, Sub(b, bin, peak), Max(b, Sub(b, right, peak), 1));
  return Views{Cast(b, Max(b, Sub(b, 1, Max(b, below, above)), 0), dtype)};
}

constexpr std::string_view kOutputType = "The result's dtype; float32 by default.";

Schema& AddWindow(Registry& ops, std::string_view name, std::string_view doc, Lowering lowering) {
  return ops.Add(name, doc, lowering)
      .Attr("size", Kind::kInt, "The number of elements.")
      .Required()
      .Attr("periodic", Kind::kBool, true,
            "Element n has t = 2 pi n / size, for spectra. Otherwise t = 2 pi n / (size - 1), and "
            "the window is symmetric; one of size 1 is then 1.")
      .Attr("output_datatype", Kind::kDType, kOutputType)
      .Example(R"({"attrs": {"size": 4}})");
}

}  // namespace

void AddSignalOps(Registry& ops) {
  ops.Add("dft",
          "The discrete Fourier transform along one axis, in O(n log n) for any length up to 2^31, "
          "computed in float64. The result's last axis holds the real and imaginary parts.",
          Dft)
      .Input("input", kFloatTypes, "Its last axis has size 1 for real numbers, 2 for complex ones.")
      .AlsoCalled({"x"})
      .Attr("dft_length", Kind::kInt,
            "Cuts the signal, or pads it with zeros. By default the axis's size n, or 2 (n - 1) "
            "for a one-sided inverse.")
      .Attr("axis", Kind::kInt, -2.0, "Any axis but the last.")
      .Attr("inverse", Kind::kBool, false, "The inverse transform, which divides by the length.")
      .Attr("onesided", Kind::kBool, false,
            "The spectrum holds only the first length / 2 + 1 frequencies, which are enough for a "
            "real signal. The inverse then gives real numbers.")
      .Example(R"({"inputs": [{"values": [[1], [2], [3], [4]]}]})");

  ops.Add("stft",
          "The Fourier transform of each frame of a signal: [batch, frames, frequencies, 2].", Stft)
      .Input("signal", kFloatTypes, "[batch, samples, 1] if real, or [batch, samples, 2].")
      .AlsoCalled({"x"})
      .Attr("frame_step", Kind::kInt, "The distance between frames.")
      .Required()
      .InputLike("window", "signal", "Multiplies each frame; [frame_length].")
      .Optional()
      .Attr("frame_length", Kind::kInt, "By default the window's length, or else the signal's.")
      .Attr("onesided", Kind::kBool, true, "Keeps only the first frame_length / 2 + 1 frequencies.")
      .Example(R"({"inputs": [{"values": [[[1], [2], [3], [4], [5], [6]]]}],
                   "attrs": {"frame_step": 2, "frame_length": 4}})");

  AddWindow(ops, "hann_window", "The window 0.5 - 0.5 cos(t).", HannWindow);
  AddWindow(ops, "hamming_window", "The window alpha - beta cos(t).", HammingWindow)
      .Attr("alpha", Kind::kFloat, 0.54, "The constant term.")
      .Attr("beta", Kind::kFloat, 0.46, "The cosine's factor.");
  AddWindow(ops, "blackman_window", "The window 0.42 - 0.5 cos(t) + 0.08 cos(2t).", BlackmanWindow);

  ops.Add("mel_weight_matrix",
          "Triangular filters that peak at 1, evenly spaced in mels: [dft_length / 2 + 1, "
          "num_mel_bins]. A one-sided spectrogram times this matrix is a mel spectrogram.",
          MelWeightMatrix)
      .Attr("num_mel_bins", Kind::kInt, "The number of filters.")
      .Required()
      .Attr("dft_length", Kind::kInt, "The length of the transform.")
      .Required()
      .Attr("sample_rate", Kind::kInt, "The signal's samples a second.")
      .Required()
      .Attr("lower_edge_hertz", Kind::kFloat, "Where the first filter begins.")
      .Required()
      .Attr("upper_edge_hertz", Kind::kFloat, "The top of the range that the filters divide.")
      .Required()
      .Attr("output_datatype", Kind::kDType, kOutputType)
      .Example(R"({"attrs": {"num_mel_bins": 2, "dft_length": 8, "sample_rate": 8000,
                             "lower_edge_hertz": 0, "upper_edge_hertz": 4000}})");
}

}  // namespace tensord
