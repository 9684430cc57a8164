#include "formats/onnx/idioms.h"

#include <cstring>

namespace tensord::onnx {
namespace {

class Matcher {
 public:
  Matcher(const Draft& draft, const std::vector<GraphNode>& nodes) : draft_(draft) {
    for (const GraphNode& node : nodes) {
      if (node.outputs.size() == 1 && !node.inputs.empty()) makers_[node.outputs[0]] = &node;
    }
  }

  // With d = x - max(x) and e = exp(d): e / sum(e), or d - log(sum(e)).
  std::optional<GraphNode> Match(const GraphNode& last) const {
    const bool log = IsPlain(&last, "Sub", 2);
    if (!log && !IsPlain(&last, "Div", 2)) return std::nullopt;
    const GraphNode* before_last = Maker(&last, 1);
    if (log && !IsPlain(before_last, "Log", 1)) return std::nullopt;
    const GraphNode* sum = log ? Maker(before_last, 0) : before_last;
    const GraphNode* exp = Maker(sum, 0);
    const GraphNode* shifted = Maker(exp, 0);
    const GraphNode* max = Maker(shifted, 1);
    if (max == nullptr || !IsPlain(exp, "Exp", 1) || !IsPlain(shifted, "Sub", 2) ||
        Maker(&last, 0) != (log ? shifted : exp) || max->inputs[0] != shifted->inputs[0]) {
      return std::nullopt;
    }
    const std::optional<double> axis = KeptAxis(*sum, "ReduceSum");
    if (!axis || axis != KeptAxis(*max, "ReduceMax")) return std::nullopt;
    return GraphNode{.op = log ? "log_softmax" : "softmax",
                     .inputs = {max->inputs[0]},
                     .outputs = last.outputs,
                     .attrs = {{"axis", Literal{.items = {*axis}}}},
                     .name = last.name};
  }

 private:
  static bool IsPlain(const GraphNode* node, std::string_view op, size_t inputs) {
    return node != nullptr && node->op == op && node->inputs.size() == inputs &&
           node->attrs.empty();
  }

  const GraphNode* Maker(const GraphNode* reader, size_t input) const {
    if (reader == nullptr || input >= reader->inputs.size()) return nullptr;
    const auto it = makers_.find(reader->inputs[input]);
    return it == makers_.end() ? nullptr : it->second;
  }

  // The one axis that the node reduces by `op` and keeps, if that is all that it does.
  std::optional<double> KeptAxis(const GraphNode& node, std::string_view op) const {
    if (node.op != op || node.inputs.size() > 2) return std::nullopt;
    std::optional<double> axis;
    for (const auto& [name, literal] : node.attrs) {
      const auto* number =
          literal.items.size() == 1 ? std::get_if<double>(literal.items.data()) : nullptr;
      if (number == nullptr || (name == "keepdims" && *number != 1)) return std::nullopt;
      if (name == "axes") axis = *number;
    }
    if (node.inputs.size() == 1) return axis;
    const Tensor* axes = draft_.FindConstant(node.inputs[1]);
    if (axis || axes == nullptr || axes->dtype != DType::kInt64 || axes->size() != 1) {
      return std::nullopt;
    }
    int64_t value = 0;
    std::memcpy(&value, axes->data(), sizeof(value));
    return static_cast<double>(value);
  }

  const Draft& draft_;
  absl::flat_hash_map<std::string_view, const GraphNode*> makers_;
};

}  // namespace

void RecogniseSoftmax(const Draft& draft, std::vector<GraphNode>& nodes) {
  const Matcher matcher(draft, nodes);
  for (GraphNode& node : nodes) {
    if (std::optional<GraphNode> whole = matcher.Match(node)) node = *std::move(whole);
  }
}

}  // namespace tensord::onnx
