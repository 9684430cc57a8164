// From a graph's names to a plan's numbers.
#include <algorithm>
#include <atomic>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/numbers.h"
#include "kernels/runtime/plan.h"
#include "kernels/runtime/segments.h"
#include "kernels/tensor/error.h"

namespace tensord {
namespace {

constexpr int kNone = PlanNode::kNone;

// Gives each parameter of one node its value or setting.
class NodeResolver {
 public:
  NodeResolver(Plan& plan, PlanNode& node) : plan_(plan), node_(node), given_(parameters().size()) {
    node.operands.assign(parameters().size(), kNone);
    node.settings.resize(parameters().size());
  }

  absl::Status ByName(std::string_view name, int value) {
    TD_ASSIGN_OR_RETURN(const int index, node_.schema->Find(name));
    return Connect(index, value);
  }

  // Takes the next parameter that no input has taken, so call it after ByName.
  absl::Status ByPosition(int value) {
    while (next_ < std::ssize(given_) && given_[next_]) ++next_;
    if (next_ == std::ssize(given_)) {
      return Invalid("there are too many inputs (it takes ", node_.schema->ParameterNames(), ")");
    }
    return Connect(next_++, value);
  }

  absl::Status Finish(const GraphNode& source) {
    for (const auto& [name, input] : source.tensors) TD_RETURN_IF_ERROR(ByName(name, input));
    for (const auto& [name, literal] : source.attrs) TD_RETURN_IF_ERROR(Attribute(name, literal));
    for (size_t i = 0; i < given_.size(); ++i) {
      const Parameter& parameter = parameters()[i];
      if (given_[i]) continue;
      if (parameter.required) {
        return Invalid(parameter.name, " is missing (it takes ", node_.schema->ParameterNames(),
                       ")");
      }
      if (!parameter.default_value) continue;
      TD_ASSIGN_OR_RETURN(node_.settings[i],
                          ReadSetting(parameter, Literal{.items = {*parameter.default_value}}));
    }
    return absl::OkStatus();
  }

 private:
  const std::vector<Parameter>& parameters() const { return node_.schema->parameters(); }

  absl::Status Claim(int index) {
    if (given_[index]) return Invalid(parameters()[index].name, " is given twice");
    given_[index] = true;
    return absl::OkStatus();
  }

  absl::Status Connect(int index, int value) {
    if (value == kNone) return absl::OkStatus();
    if (parameters()[index].kind == Kind::kChoice) {
      return Invalid(parameters()[index].name, " is a string, so it goes in attrs, not in inputs");
    }
    node_.operands[index] = value;
    return Claim(index);
  }

  absl::Status Attribute(std::string_view name, const Literal& literal) {
    TD_ASSIGN_OR_RETURN(const int index, node_.schema->Find(name));
    const Parameter& parameter = parameters()[index];
    TD_RETURN_IF_ERROR(Claim(index));
    if (parameter.is_setting()) {
      TD_ASSIGN_OR_RETURN(node_.settings[index], ReadSetting(parameter, literal));
      return absl::OkStatus();
    }
    TD_ASSIGN_OR_RETURN(Tensor constant,
                        LiteralToTensor(literal, parameter.wanted_dtype(), parameter.name));
    node_.operands[index] = plan_.num_values++;
    plan_.constants.emplace_back(node_.operands[index], std::move(constant));
    return absl::OkStatus();
  }

  Plan& plan_;
  PlanNode& node_;
  std::vector<bool> given_;
  int next_ = 0;
};

class Compiler {
 public:
  Compiler(const Graph& graph, Plan& plan) : graph_(graph), plan_(plan) {}

  // Each returns the values that are the plan's outputs.

  absl::StatusOr<std::vector<int>> SingleOp() {
    PlanNode& node = plan_.nodes[0];
    NodeResolver resolver(plan_, node);
    for (const bool named : {true, false}) {
      for (int i = 0; i < graph_.num_listed_inputs; ++i) {
        const std::string_view name = graph_.inputs[i].name;
        if (name.empty() == named) continue;
        TD_RETURN_IF_ERROR(named ? resolver.ByName(name, InputValue(i))
                                 : resolver.ByPosition(InputValue(i)));
      }
    }
    TD_RETURN_IF_ERROR(resolver.Finish(graph_.nodes[0]));
    if (graph_.outputs.empty()) plan_.open_node = 0;
    std::vector<int> outputs;
    for (const std::string_view name : graph_.outputs) {
      TD_ASSIGN_OR_RETURN(const size_t index, ResultIndex(*node.schema, name));
      if (index >= node.results.size()) node.results.resize(index + 1, kNone);
      if (node.results[index] == kNone) node.results[index] = plan_.num_values++;
      outputs.push_back(node.results[index]);
      plan_.output_names.emplace_back(name);
    }
    return outputs;
  }

  absl::StatusOr<std::vector<int>> Nodes() {
    for (int i = 0; i < graph_.num_listed_inputs; ++i) {
      const std::string_view name = graph_.inputs[i].name;
      if (!name.empty() && !values_.emplace(name, InputValue(i)).second) {
        return Invalid("two inputs are called ", Quote(name));
      }
    }
    for (size_t i = 0; i < plan_.nodes.size(); ++i) {
      TD_RETURN_IF_ERROR(Within(plan_.nodes[i].label, NameResults(i)));
    }
    for (size_t i = 0; i < plan_.nodes.size(); ++i) {
      TD_RETURN_IF_ERROR(Within(plan_.nodes[i].label, ConnectInputs(i)));
    }
    if (const int unused = NextUnnamedInput(); unused < graph_.num_listed_inputs) {
      return Invalid("inputs[", unused, "] has no name, and no node has an input left for it");
    }
    std::vector<int> outputs;
    for (const std::string_view name :
         graph_.outputs.empty() ? graph_.nodes.back().outputs : graph_.outputs) {
      if (name.empty() && graph_.outputs.empty()) continue;
      const auto it = values_.find(name);
      if (it == values_.end() || it->second == kNone) return Within("outputs", NoSuchValue(name));
      outputs.push_back(it->second);
      plan_.output_names.emplace_back(name);
    }
    return outputs;
  }

 private:
  int InputValue(int i) const { return graph_.inputs[i].absent ? kNone : i; }

  absl::StatusOr<size_t> ResultIndex(const Schema& schema, std::string_view name) const {
    if (!schema.variadic()) {
      if (SameName(name, Schema::kOutput)) return 0;
      return Invalid("there is no output ", Quote(name), "; its output is \"y\"");
    }
    uint32_t index = 0;
    if (SameName(name.substr(0, 1), Schema::kOutput) && absl::SimpleAtoi(name.substr(1), &index) &&
        index < plan_.limits.max_outputs) {
      return index;
    }
    return Invalid("there is no output ", Quote(name),
                   "; its outputs are \"y0\", \"y1\" and so on");
  }

  absl::Status NameResults(size_t index) {
    PlanNode& node = plan_.nodes[index];
    const std::vector<std::string_view>& names = graph_.nodes[index].outputs;
    if (names.empty() && index + 1 == plan_.nodes.size() && graph_.outputs.empty()) {
      plan_.open_node = static_cast<int>(index);
      return absl::OkStatus();
    }
    if (std::ranges::all_of(names, &std::string_view::empty)) {
      return Invalid("it names no outputs, so nothing could read it");
    }
    if (names.size() > 1 && !node.schema->variadic()) {
      return Invalid("it gives 1 output, but the node names ", names.size());
    }
    node.names_results = true;
    for (const std::string_view name : names) {
      node.results.push_back(name.empty() ? kNone : plan_.num_values++);
      if (!name.empty() && !values_.emplace(name, node.results.back()).second) {
        return Invalid("its output ", Quote(name), " has the name of another value");
      }
    }
    return absl::OkStatus();
  }

  int NextUnnamedInput() {
    while (unnamed_ < graph_.num_listed_inputs && !graph_.inputs[unnamed_].name.empty()) ++unnamed_;
    return unnamed_;
  }

  // A name that nothing defines takes the next input that has no name.
  absl::Status ConnectInputs(size_t index) {
    NodeResolver resolver(plan_, plan_.nodes[index]);
    for (const std::string_view name : graph_.nodes[index].inputs) {
      if (!name.empty() && !values_.contains(name)) {
        if (NextUnnamedInput() == graph_.num_listed_inputs) return NoSuchValue(name);
        values_.emplace(name, InputValue(unnamed_++));
      }
      TD_RETURN_IF_ERROR(resolver.ByPosition(name.empty() ? kNone : values_.at(name)));
    }
    return resolver.Finish(graph_.nodes[index]);
  }

  absl::Status NoSuchValue(std::string_view name) const {
    std::vector<std::string_view> names;
    for (const auto& [known, value] : values_) {
      if (names.size() < 1000 && value != kNone) names.push_back(known);
    }
    return Invalid("no input and no node's output is called ", Quote(name), Suggest(name, names));
  }

  const Graph& graph_;
  Plan& plan_;
  absl::flat_hash_map<std::string_view, int> values_;
  int unnamed_ = 0;
};

void FindFirstReaders(Plan& plan) {
  std::vector<bool> read(plan.inputs.size());
  for (const PlanNode& node : plan.nodes) {
    for (size_t i = 0; i < node.operands.size(); ++i) {
      const int value = node.operands[i];
      if (value == kNone || value >= std::ssize(read) || read[value]) continue;
      read[value] = true;
      plan.inputs[value].wanted_dtype = node.schema->parameters()[i].wanted_dtype();
    }
  }
}

}  // namespace

std::string Plan::OutputName(size_t i) const {
  if (open_node == kNone) return output_names[i];
  return nodes[open_node].schema->variadic() ? absl::StrCat(Schema::kOutput, i)
                                             : std::string(Schema::kOutput);
}

absl::StatusOr<Plan> Compile(const Graph& graph, const Registry& registry,
                             const PlanLimits& limits) {
  static std::atomic<uint64_t> next_id = 1;
  if (graph.nodes.empty()) return Invalid("the graph has no nodes");
  if (std::ssize(graph.nodes) > limits.max_nodes) {
    return LimitExceeded("max-nodes", absl::StrCat("the graph has ", graph.nodes.size(),
                                                   " nodes, and the limit is ", limits.max_nodes));
  }
  if (std::ssize(graph.outputs) > limits.max_outputs) {
    return LimitExceeded("max-outputs",
                         absl::StrCat("outputs has ", graph.outputs.size(),
                                      " entries, and the limit is ", limits.max_outputs));
  }
  Plan plan{.id = next_id++, .limits = limits, .op = "graph", .kept = graph.kept};
  plan.inputs.resize(graph.inputs.size());
  plan.num_values = static_cast<int>(graph.inputs.size());
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    const std::string where = graph.single_op ? "" : absl::StrCat("nodes[", i, "]");
    const absl::StatusOr<const Schema*> schema = registry.Find(graph.nodes[i].op);
    if (!schema.ok()) return Within(where, schema.status());
    const std::string_view name = (*schema)->name();
    if (graph.single_op) plan.op = name;
    plan.nodes.push_back(
        {.schema = *schema,
         .label = graph.single_op ? std::string(name) : absl::StrCat(name, " (", where, ")")});
  }
  Compiler compiler(graph, plan);
  const absl::StatusOr<std::vector<int>> outputs =
      graph.single_op ? compiler.SingleOp() : compiler.Nodes();
  if (!outputs.ok()) return Within(graph.single_op ? plan.op : "", outputs.status());
  FindFirstReaders(plan);
  TD_RETURN_IF_ERROR(CutIntoSegments(plan, *outputs));
  return plan;
}

}  // namespace tensord
