// The editor's view of what no run can change.
#include "absl/strings/match.h"
#include "kernels/rewrite/editor.h"
#include "kernels/runtime/plan.h"

namespace tensord {
namespace {

// Computing a node costs as much as this many visits, however small it is.
constexpr int64_t kVisitsInRun = 16;

// Their numbers depend on the node's place in the graph.
bool IsRandom(std::string_view op) {
  return absl::StartsWith(op, "random") || op == "bernoulli" || op == "multinomial" ||
         op == "dropout";
}

}  // namespace

const Tensor* Editor::InputConstant(int input) const {
  return is_default_[input] ? nullptr : graph_.inputs[input].constant;
}

const Tensor* Editor::Resolve(const Given& given, int depth) const {
  if (const int* input = std::get_if<int>(&given.value)) return InputConstant(*input);
  const auto* name = std::get_if<std::string_view>(&given.value);
  const auto it = name != nullptr ? values_.find(*name) : values_.end();
  if (it == values_.end()) return nullptr;
  if (it->second.input >= 0) return InputConstant(it->second.input);
  if (it->second.producer < 0 || depth == kMostDepth) return nullptr;
  if (!worked_out_.contains(*name)) WorkOut(it->second.producer, depth + 1);
  const Tensor& result = worked_out_[*name];
  return result.buffer != nullptr ? &result : nullptr;
}

void Editor::WorkOut(int node, int depth) const {
  if (visits_left_ <= 0) return;
  visits_left_ -= std::ssize(Node(node).inputs) + std::ssize(Results(node));
  for (const std::string_view name : Results(node)) worked_out_[name] = {};
  if (Op(node).empty() || IsRandom(Op(node)) || !Node(node).graphs.empty()) return;
  std::vector<Given> arguments = Arguments(node);
  for (Given& given : arguments) {
    if (std::holds_alternative<Literal>(given.value)) continue;
    const Tensor* constant = Resolve(given, depth);
    if (constant == nullptr || constant->bytes() > bytes_left_) return;
    given.value = *constant;
  }
  for (const Given& given : arguments) {
    const auto* constant = std::get_if<Tensor>(&given.value);
    if (constant != nullptr) bytes_left_ -= std::min(bytes_left_, constant->bytes());
  }
  visits_left_ -= kVisitsInRun;
  const std::vector<Tensor> results = Run(*schemas_[node], arguments, Results(node));
  const Tensor* next = results.data();
  for (const std::string_view name : Results(node)) {
    if (!results.empty() && !name.empty()) worked_out_[name] = *next++;
  }
}

// Compile folds a graph of this one node, within its own limits on growth and work.
std::vector<Tensor> Editor::Run(const Schema& schema, absl::Span<const Given> arguments,
                                absl::Span<const std::string_view> results) const {
  Graph graph;
  GraphNode& node = graph.nodes.emplace_back();
  node.schema = &schema;
  node.outputs.assign(results.begin(), results.end());
  for (const auto& [parameter, value] : arguments) {
    if (const auto* literal = std::get_if<Literal>(&value)) {
      node.attrs.emplace_back(parameter, *literal);
    } else {
      node.tensors.emplace_back(parameter, graph.inputs.size());
      graph.inputs.push_back({.constant = &std::get<Tensor>(value)});
    }
  }
  PlanOptions options = options_;
  options.host_only = false;
  const absl::StatusOr<std::shared_ptr<const Plan>> plan = Compile(graph, registry_, options);
  if (!plan.ok()) return {};
  std::vector<Tensor> tensors;
  for (const int value : (*plan)->segments.back().outputs) {
    const Tensor* result = (*plan)->constant(value);
    if (result == nullptr) return {};
    const auto is_read = [&](const GraphInput& x) { return x.constant->buffer == result->buffer; };
    if (std::ranges::none_of(graph.inputs, is_read) && !Charge(*result)) return {};
    tensors.push_back(*result);
  }
  return tensors;
}

std::optional<Tensor> Editor::Evaluate(std::string_view op, absl::Span<const Given> arguments) {
  std::vector<Tensor> results = Run(Find(op), arguments, {Schema::kOutput});
  if (results.empty()) return std::nullopt;
  return std::move(results[0]);
}

const Tensor* Editor::ConstantOf(int node, std::string_view parameter) const {
  const std::optional<Given> given = ArgumentOf(node, parameter);
  return given ? Resolve(*given, 0) : nullptr;
}

std::optional<Argument> Editor::SettingOf(int node, std::string_view parameter) const {
  const Schema& schema = *schemas_[node];
  const Parameter& declared = schema.parameters()[schema.Find(parameter).value()];
  const std::optional<Given> given = ArgumentOf(node, parameter);
  absl::StatusOr<Argument> setting = Argument();
  if (!given) {
    if (declared.default_value) {
      setting = ReadSetting(declared, Literal{.items = {*declared.default_value}});
    }
  } else if (const auto* literal = std::get_if<Literal>(&given->value)) {
    setting = ReadSetting(declared, *literal);
  } else {
    const Tensor* constant = Resolve(*given, 0);
    if (constant == nullptr || constant->size() > options_.max_outputs) return std::nullopt;
    setting = ReadSetting(declared, *constant);
  }
  if (!setting.ok()) return std::nullopt;
  return *std::move(setting);
}

}  // namespace tensord
