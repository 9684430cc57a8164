// Two-dimensional convolutions that a GPU runs on its tensor cores. With the channels first, the
// library would transpose the image, the weights and the result at every call.
#include <map>

#include "kernels/graph/lower/layout.h"
#include "kernels/graph/lower/map.h"
#include "kernels/graph/lower/matmul.h"
#include "kernels/graph/primitives/convolution_nhwc.h"
#include "kernels/ops/convolution.h"
#include "kernels/ops/spatial.h"
#include "kernels/rewrite/rules.h"
#include "kernels/tensor/error.h"

namespace tensord {
namespace {

// `w` has its channels last.
absl::StatusOr<Views> LowerTurned(Builder& b, const Args& args) {
  const View& x = args.Input("x");
  const View w = FromChannelsLast(args.Input("w"));
  TD_ASSIGN_OR_RETURN(const Window window, ReadConvWindow(args, w.shape));
  const View bias = args.Has("b") ? args.Input("b") : Full(b, x.dtype, {w.shape[0]}, 0);
  const Shape shape = {x.shape[0], window.output[0], window.output[1], w.shape[0]};
  if (x.size() == 0 || HoldsNothing(shape)) {
    return Views{Convolve(b, x, w, window, args.Int("group"), bias)};
  }
  const Convolution op = {.strides = {window.strides.begin(), window.strides.end()},
                          .dilations = {window.dilations.begin(), window.dilations.end()},
                          .pads = {window.pads_before.begin(), window.pads_before.end()},
                          .groups = args.Int("group"),
                          .allow_tf32 = b.options().precision != Precision::kFloat32};
  const View out = b.NewValue(x.dtype, shape);
  Step step = {.primitive = ConvolutionNhwc{op},
               .inputs = {Dense(b, ToChannelsLast(x)), args.Input("w"), Dense(b, bias)},
               .outputs = {out}};
  TD_RETURN_IF_ERROR(b.status());
  step.work_bytes = ContractionWork(step, SaturatingMul(out.size(), w.size() / w.shape[0]));
  b.Emit(std::move(step));
  return Views{FromChannelsLast(out)};
}

// It has the name of what it stands for, so that errors and plans read the same.
const Schema& TurnedConv() {
  static const Schema& schema = WithConvParameters(*new Schema("conv", "", LowerTurned));
  return schema;
}

std::optional<Tensor> Turned(Editor& editor, const Tensor* w) {
  if (w == nullptr || w->shape.size() != 4 || w->size() == 0 ||
      !ConvolutionNhwc::kTypes.contains(w->dtype) ||
      (w->dtype == DType::kFloat32 && editor.options().precision == Precision::kFloat32)) {
    return std::nullopt;
  }
  return editor.Evaluate(
      "transpose", {{"data", *w}, {"perm", Literal{.shape = {4}, .items = {0.0, 2.0, 3.0, 1.0}}}});
}

}  // namespace

void TurnConvolutions(Editor& editor) {
  // Layers that share their weights share the turned ones too: by name, or by input.
  std::map<std::variant<std::string_view, int>, std::optional<Tensor>> turned;
  for (const int node : editor.order()) {
    if (editor.Op(node) != "conv") continue;
    std::vector<Given> arguments = editor.Arguments(node);
    const auto w = std::ranges::find(arguments, "w", &Given::parameter);
    const auto* input = std::get_if<int>(&w->value);
    if (input == nullptr && editor.OriginOf(node, "w").empty()) continue;
    const auto [it, is_new] = input != nullptr ? turned.try_emplace(*input)
                                               : turned.try_emplace(editor.OriginOf(node, "w"));
    if (is_new) it->second = Turned(editor, editor.ConstantOf(node, "w"));
    if (!it->second) continue;
    w->value = *it->second;
    editor.Replace(node, TurnedConv(), arguments);
  }
}

}  // namespace tensord
