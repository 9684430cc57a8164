// Linear layers that read the same value, such as those for queries, keys and values, become one
// wider layer and views of its columns. A GPU then has fewer launches, and more work in each.
#include <algorithm>
#include <map>

#include "kernels/rewrite/rules.h"

namespace tensord {
namespace {

struct Layer {
  int product;
  int last;  // The node that adds its bias, or else the product.
  int64_t columns;
};

// Those that can be joined.
struct Family {
  std::string_view x;
  DType dtype;
  int64_t rows;
  bool biased;

  auto operator<=>(const Family&) const = default;
};

// A constant that only this node reads, so that joining it to others does not hold it twice.
const Tensor* OwnConstant(const Editor& editor, int node, std::string_view parameter) {
  const bool shared = editor.Readers(editor.ValueOf(node, parameter)) > 1 ||
                      editor.Readers(editor.OriginOf(node, parameter)) > 1;
  return shared ? nullptr : editor.ConstantOf(node, parameter);
}

// The operand of an add that is not the product's result.
std::string_view BiasParameter(const Editor& editor, int add, int product) {
  return editor.Producer(editor.ValueOf(add, "a")) == product ? "b" : "a";
}

std::map<Family, std::vector<Layer>> FindFamilies(const Editor& editor) {
  std::map<int, int> add_after;
  for (const int node : editor.order()) {
    if (editor.Op(node) != "add" || editor.Results(node).size() != 1) continue;
    for (const std::string_view operand : {"a", "b"}) {
      const std::string_view value = editor.ValueOf(node, operand);
      if (editor.Readers(value) == 1) add_after[editor.Producer(value)] = node;
    }
  }
  std::map<Family, std::vector<Layer>> families;
  for (const int node : editor.order()) {
    if (editor.Op(node) != "mat_mul" || editor.Results(node).size() != 1) continue;
    const std::string_view x = editor.ValueOf(node, "a");
    const Tensor* w = editor.Readers(x) > 1 ? OwnConstant(editor, node, "b") : nullptr;
    // Other widths would leave the layers after them misaligned.
    if (x.empty() || w == nullptr || !kFloatTypes.contains(w->dtype) || w->shape.size() != 2 ||
        w->size() == 0 || w->shape[1] % 8 != 0) {
      continue;
    }
    Layer layer = {node, node, w->shape[1]};
    if (const auto add = add_after.find(node); add != add_after.end()) {
      const Tensor* bias = editor.ConstantOf(add->second, BiasParameter(editor, add->second, node));
      if (bias != nullptr && bias->dtype == w->dtype && bias->shape == Shape{layer.columns}) {
        layer.last = add->second;
      }
    }
    families[{x, w->dtype, w->shape[0], layer.last != node}].push_back(layer);
  }
  return families;
}

Literal List(int64_t number) { return {.shape = {1}, .items = {static_cast<double>(number)}}; }

// The layers' weights, or their biases, side by side.
std::optional<Tensor> Joined(Editor& editor, const Family& family, absl::Span<const Layer> layers,
                             bool biases) {
  int64_t columns = 0;
  for (const Layer& layer : layers) columns += layer.columns;
  std::optional<Tensor> joined =
      editor.NewTensor(family.dtype, biases ? Shape{columns} : Shape{family.rows, columns});
  if (!joined) return std::nullopt;
  const size_t size = SizeOf(family.dtype);
  std::byte* to = joined->data();
  for (const Layer& layer : layers) {
    const Tensor* part =
        biases ? editor.ConstantOf(layer.last, BiasParameter(editor, layer.last, layer.product))
               : editor.ConstantOf(layer.product, "b");
    if (part == nullptr) return std::nullopt;
    const size_t bytes = layer.columns * size;
    for (int64_t row = 0; row < part->size() / layer.columns; ++row) {
      std::copy_n(part->data() + row * bytes, bytes, to + row * columns * size);
    }
    to += bytes;
  }
  return joined;
}

void Join(Editor& editor, const Family& family, absl::Span<const Layer> layers) {
  const std::optional<Tensor> w = Joined(editor, family, layers, false);
  const std::optional<Tensor> bias =
      family.biased ? Joined(editor, family, layers, true) : std::nullopt;
  if (!w || (family.biased && !bias)) return;
  const std::string_view product = editor.Add(editor.Find("mat_mul"), {{"a", family.x}, {"b", *w}});
  const std::string_view all =
      bias ? editor.Add(editor.Find("add"), {{"a", product}, {"b", *bias}}) : product;
  int64_t first = 0;
  for (const Layer& layer : layers) {
    editor.Replace(layer.last, editor.Find("slice"),
                   {{"data", all},
                    {"starts", List(first)},
                    {"ends", List(first + layer.columns)},
                    {"axes", List(-1)}});
    first += layer.columns;
  }
  editor.Exchange(layers[0].product, editor.Producer(product));
}

}  // namespace

void JoinSiblingProducts(Editor& editor) {
  for (const auto& [family, layers] : FindFamilies(editor)) {
    if (layers.size() > 1) Join(editor, family, layers);
  }
}

}  // namespace tensord
