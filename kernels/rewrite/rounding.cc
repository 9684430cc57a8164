#include <map>

#include "kernels/rewrite/rules.h"

namespace tensord {

// y = op(x, w) becomes y = cast(op(cast(x), rounded w)), which a GPU runs on its tensor cores.
void RoundProducts(Editor& editor) {
  const DType half = PanelType(editor);
  if (half == DType::kFloat32) return;
  const Schema& cast = editor.Find("cast");
  const auto to = [](DType dtype) { return Given{"to", Literal{.items = {DTypeName(dtype)}}}; };
  // By the name of the float32 value.
  std::map<std::string_view, Given> rounded;
  for (const int node : editor.order()) {
    const std::string_view op = editor.Op(node);
    if (op != "mat_mul" && op != "gemm" && op != "conv" && op != "conv_transpose") continue;
    const Schema& schema = editor.Find(op);
    const Tensor* w = editor.ConstantOf(node, schema.parameters()[1].name);
    if (w == nullptr || w->dtype != DType::kFloat32) continue;
    std::vector<Given> arguments = editor.Arguments(node);
    for (Given& given : arguments) {
      if (schema.parameters()[schema.Find(given.parameter).value()].is_setting()) continue;
      const std::string_view name = editor.OriginOf(node, given.parameter);
      if (const auto it = rounded.find(name); it != rounded.end()) {
        given.value = it->second.value;
        continue;
      }
      const Tensor* constant = editor.ConstantOf(node, given.parameter);
      const std::optional<Tensor> narrow =
          constant != nullptr ? editor.Evaluate("cast", {{"x", *constant}, to(half)})
                              : std::nullopt;
      if (narrow) {
        given.value = *narrow;
      } else {
        given.value = editor.Add(cast, {{"x", given.value}, to(half)});
      }
      if (!name.empty()) rounded.emplace(name, given);
    }
    const std::string_view product = editor.Add(schema, arguments);
    editor.Replace(node, cast, {{"x", product}, to(DType::kFloat32)});
    editor.Exchange(node, editor.Producer(product));
  }
}

}  // namespace tensord
