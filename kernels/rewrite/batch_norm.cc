// What scales and shifts each channel of a convolution's result moves into its weights and its
// bias.
#include <algorithm>
#include <cmath>

#include "kernels/rewrite/rules.h"

namespace tensord {
namespace {

// Each fold copies the weights, so a long chain is not followed to its end.
constexpr int kMostFolds = 4;
// Nor are weights copied for each of many convolutions that share them.
constexpr int kMostSharers = 4;

const float* FloatsOf(const Tensor& x) { return reinterpret_cast<const float*>(x.data()); }

bool IsFloats(const Tensor* x) { return x != nullptr && x->dtype == DType::kFloat32; }

// (x - mean) * scale / sqrt(variance + epsilon) + shift. Each has a number for every filter or one
// for all, or is null where it changes nothing.
struct ChannelMap {
  const Tensor* mean = nullptr;
  const Tensor* scale = nullptr;
  const Tensor* variance = nullptr;
  const Tensor* shift = nullptr;
  double epsilon = 0;

  static double At(const Tensor* x, int64_t filter, double otherwise) {
    return x != nullptr ? FloatsOf(*x)[filter % x->size()] : otherwise;
  }
  double Factor(int64_t filter) const {
    return At(scale, filter, 1) / std::sqrt(At(variance, filter, 1) + epsilon);
  }
  double Apply(double x, int64_t filter) const {
    return (x - At(mean, filter, 0)) * Factor(filter) + At(shift, filter, 0);
  }
};

std::optional<ChannelMap> OfBatchNorm(const Editor& editor, int node, int64_t filters) {
  const std::optional<Argument> training = editor.SettingOf(node, "training_mode");
  const std::optional<Argument> epsilon = editor.SettingOf(node, "epsilon");
  if (!training || std::get<int64_t>(*training) != 0 || !epsilon) return std::nullopt;
  const ChannelMap map = {.mean = editor.ConstantOf(node, "input_mean"),
                          .scale = editor.ConstantOf(node, "scale"),
                          .variance = editor.ConstantOf(node, "input_var"),
                          .shift = editor.ConstantOf(node, "b"),
                          .epsilon = std::get<double>(*epsilon)};
  for (const Tensor* x : {map.mean, map.scale, map.variance, map.shift}) {
    if (!IsFloats(x) || x->shape != Shape{filters}) return std::nullopt;
  }
  return map;
}

// `other` is the operand of an add or a mul that is not the result of weights `w`.
std::optional<ChannelMap> OfArithmetic(std::string_view op, const Tensor* other, const Tensor& w) {
  if (!IsFloats(other) || other->shape.size() > w.shape.size()) return std::nullopt;
  Shape aligned = other->shape;
  aligned.insert(aligned.begin(), w.shape.size() - aligned.size(), 1);
  if (other->size() != 1 && (other->size() != w.shape[0] || aligned[1] != w.shape[0])) {
    return std::nullopt;
  }
  return op == "add" ? ChannelMap{.shift = other} : ChannelMap{.scale = other};
}

bool IsFinite(float x) { return std::isfinite(x); }

// Gives the convolution that `node` reads as `operand` other constants, and that node's result.
bool Fold(Editor& editor, int node, std::string_view operand, int convolution) {
  const Tensor* w = editor.ConstantOf(convolution, "w");
  if (!IsFloats(w) || w->shape.size() < 3 || w->size() == 0) return false;
  const int64_t filters = w->shape[0];
  const Tensor* bias = editor.ConstantOf(convolution, "b");
  if (editor.Has(convolution, "b") && (!IsFloats(bias) || bias->shape != Shape{filters})) {
    return false;
  }
  const std::optional<ChannelMap> map =
      operand == "x"
          ? OfBatchNorm(editor, node, filters)
          : OfArithmetic(editor.Op(node), editor.ConstantOf(node, operand == "a" ? "b" : "a"), *w);
  const int sharers = std::max(editor.Readers(editor.ValueOf(convolution, "w")),
                               editor.Readers(editor.OriginOf(convolution, "w")));
  if (!map || (map->scale != nullptr && sharers > kMostSharers)) return false;

  std::vector<Given> arguments = editor.Arguments(convolution);
  const auto replace = [&](std::string_view parameter, const Tensor& value) {
    std::erase_if(arguments, [&](const Given& given) { return given.parameter == parameter; });
    arguments.push_back({parameter, value});
  };
  const std::optional<Tensor> new_bias = editor.NewTensor(DType::kFloat32, {filters});
  if (!new_bias) return false;
  auto* shifts = reinterpret_cast<float*>(new_bias->data());
  for (int64_t i = 0; i < filters; ++i) {
    shifts[i] = static_cast<float>(map->Apply(ChannelMap::At(bias, i, 0), i));
  }
  // An infinite factor would meet the weights' zeros, and not the sums.
  if (!std::all_of(shifts, shifts + filters, IsFinite)) return false;
  replace("b", *new_bias);
  if (map->scale != nullptr) {
    const std::optional<Tensor> new_w = editor.NewTensor(DType::kFloat32, w->shape);
    if (!new_w) return false;
    auto* scaled = reinterpret_cast<float*>(new_w->data());
    const int64_t length = w->size() / filters;
    for (int64_t i = 0; i < filters; ++i) {
      std::transform(FloatsOf(*w) + i * length, FloatsOf(*w) + (i + 1) * length,
                     scaled + i * length,
                     [factor = map->Factor(i)](float x) { return static_cast<float>(x * factor); });
    }
    if (!std::all_of(scaled, scaled + w->size(), IsFinite)) return false;
    replace("w", *new_w);
  }
  editor.Replace(node, editor.Find("conv"), arguments);
  editor.Exchange(node, convolution);
  return true;
}

}  // namespace

void FoldBatchNorms(Editor& editor) {
  absl::flat_hash_map<int, int> folds;  // By convolution.
  for (const int node : editor.order()) {
    const auto fold = [&](std::string_view operand) {
      const std::string_view value = editor.ValueOf(node, operand);
      const int producer = editor.Producer(value);
      if (editor.Op(producer) != "conv" || editor.Readers(value) != 1) return false;
      if (folds[producer] == kMostFolds || !Fold(editor, node, operand, producer)) return false;
      ++folds[producer];
      return true;
    };
    if (editor.Results(node).size() != 1) continue;
    const std::string_view op = editor.Op(node);
    if (op == "batch_normalization") fold("x");
    if ((op == "add" || op == "mul") && !fold("a")) fold("b");
  }
}

}  // namespace tensord
