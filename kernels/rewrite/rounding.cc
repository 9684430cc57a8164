// y = op(x, w) becomes y = cast(op(cast(x), rounded w)), which a GPU runs on its tensor cores. What
// its libraries can do to a result within the same kernel moves before the cast too.
#include <algorithm>
#include <cmath>
#include <map>

#include "kernels/rewrite/rules.h"

namespace tensord {
namespace {

class Rounder {
 public:
  Rounder(Editor& editor, DType half) : editor_(editor), half_(half) {}

  void Visit(int node) {
    const std::string_view op = editor_.Op(node);
    if (op == "mat_mul" || op == "gemm" || op == "conv" || op == "conv_transpose") {
      const Tensor* w = editor_.ConstantOf(node, editor_.Find(op).parameters()[1].name);
      if (w == nullptr || w->dtype != DType::kFloat32) return;
      Narrow(node, op.starts_with("conv") ? Source::kImage : Source::kProduct);
    } else if ((op == "relu" || op == "max_pool") && editor_.Results(node).size() == 1) {
      // These round nothing.
      const Source source = SourceOf(node, "x");
      if (source != Source::kOther)
        Narrow(node, source == Source::kImage ? source : Source::kLayer);
    } else if (op == "add") {
      if (SourceOf(node, "a") == Source::kImage && SourceOf(node, "b") == Source::kImage) {
        Narrow(node, Source::kImage);
      } else if (AddsBias(node, "a", "b") || AddsBias(node, "b", "a")) {
        Narrow(node, Source::kLayer);
      }
    }
  }

 private:
  // What a float32 value is the cast of: a product, a product that more has been done to, or what
  // came of convolutions.
  enum class Source : uint8_t { kOther, kProduct, kLayer, kImage };
  struct Rounded {
    Given half;
    Source source = Source::kOther;
  };

  static Given To(DType dtype) { return {"to", Literal{.items = {DTypeName(dtype)}}}; }

  Source SourceOf(int node, std::string_view parameter) const {
    const auto it = rounded_.find(editor_.OriginOf(node, parameter));
    return it != rounded_.end() ? it->second.source : Source::kOther;
  }

  bool AddsBias(int node, std::string_view product, std::string_view other) const {
    if (SourceOf(node, product) != Source::kProduct) return false;
    const Tensor* bias = editor_.ConstantOf(node, other);
    if (bias == nullptr || bias->dtype != DType::kFloat32 || bias->shape.size() != 1) return false;
    // A mask of large numbers is no bias.
    const auto* values = reinterpret_cast<const float*>(bias->data());
    return std::all_of(values, values + bias->size(),
                       [](float x) { return std::abs(x) < 0x1p10F; });
  }

  void Round(int node, Given& given) {
    const std::string_view name = editor_.OriginOf(node, given.parameter);
    if (const auto it = rounded_.find(name); it != rounded_.end()) {
      given.value = it->second.half.value;
      return;
    }
    const Tensor* constant = editor_.ConstantOf(node, given.parameter);
    const std::optional<Tensor> narrow =
        constant != nullptr ? editor_.Evaluate("cast", {{"x", *constant}, To(half_)})
                            : std::nullopt;
    if (narrow) {
      given.value = *narrow;
    } else {
      given.value = editor_.Add(editor_.Find("cast"), {{"x", given.value}, To(half_)});
    }
    if (!name.empty()) rounded_.emplace(name, Rounded{given});
  }

  void Narrow(int node, Source source) {
    const Schema& schema = editor_.Find(editor_.Op(node));
    std::vector<Given> arguments = editor_.Arguments(node);
    for (Given& given : arguments) {
      if (!schema.parameters()[schema.Find(given.parameter).value()].is_setting()) {
        Round(node, given);
      }
    }
    const std::string_view half = editor_.Add(schema, arguments);
    const std::string_view result = editor_.Results(node).empty() ? "" : editor_.Results(node)[0];
    editor_.Replace(node, editor_.Find("cast"), {{"x", half}, To(DType::kFloat32)});
    editor_.Exchange(node, editor_.Producer(half));
    if (result.empty()) return;
    editor_.Keep(result);
    rounded_.emplace(result, Rounded{{"", half}, source});
  }

  Editor& editor_;
  const DType half_;
  std::map<std::string_view, Rounded> rounded_;  // By the name of the float32 value.
};

}  // namespace

void RoundProducts(Editor& editor) {
  const DType half = PanelType(editor);
  if (half == DType::kFloat32) return;
  Rounder rounder(editor, half);
  for (const int node : editor.order()) rounder.Visit(node);
}

}  // namespace tensord
