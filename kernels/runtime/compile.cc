// From a graph's names to a plan's numbers.
#include <algorithm>
#include <atomic>
#include <span>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "kernels/runtime/constants.h"
#include "kernels/runtime/control.h"
#include "kernels/runtime/node_resolver.h"
#include "kernels/runtime/plan.h"
#include "kernels/runtime/segments.h"
#include "kernels/runtime/thread_work.h"
#include "kernels/tensor/error.h"

namespace tensord {
namespace {

constexpr int kNone = PlanNode::kNone;
constexpr int kMostNesting = 32;

// What the compilers of a graph and of its bodies share.
struct Compilation {
  const Graph& graph;
  const Registry& registry;
  const PlanOptions& options;
  int64_t nodes = 0;
  size_t fold_budget = 0;
};

std::shared_ptr<Plan> NewPlan(const PlanOptions& options, size_t inputs) {
  static std::atomic<uint64_t> next_id = 1;
  auto plan = std::make_shared<Plan>();
  plan->id = next_id++;
  plan->options = options;
  plan->op = "graph";
  plan->inputs.resize(inputs);
  plan->num_values = static_cast<int>(inputs);
  plan->replicas = std::make_shared<ConstantReplicas>();
  return plan;
}

absl::Status NoSuchResult(const Schema& schema, std::string_view name) {
  const std::vector<std::string_view>& names = schema.outputs();
  if (schema.variadic()) {
    return Invalid("there is no output ", Quote(name), R"(; its outputs are "y0", "y1" and so on)");
  }
  return Invalid("there is no output ", Quote(name),
                 names.size() == 1 ? "; its output is \"" : "; its outputs are \"",
                 absl::StrJoin(names, "\", \""), "\"");
}

// Compiles the outermost graph, or one body.
class Compiler {
 public:
  Compiler(Compilation& all, Plan& plan, std::span<const GraphNode> nodes)
      : all_(all), graph_(all.graph), plan_(plan), nodes_(nodes) {}

  absl::Status Outermost() {
    for (int i = 0; i < std::ssize(graph_.inputs); ++i) {
      if (const Tensor* constant = graph_.inputs[i].constant) {
        plan_.SetConstant(i, *constant);
        all_.fold_budget = SaturatingAdd(all_.fold_budget, SaturatingMul(constant->bytes(), 8));
      }
    }
    TD_RETURN_IF_ERROR(FindSchemas());
    if (graph_.single_op) {
      plan_.op = plan_.nodes[0].schema->name();
      TD_RETURN_IF_ERROR(Within(plan_.op, SingleOp()));
      return Finish();
    }
    for (int i = 0; i < graph_.num_listed_inputs; ++i) {
      TD_RETURN_IF_ERROR(NameInput(graph_.inputs[i].name, InputValue(i)));
    }
    TD_RETURN_IF_ERROR(Nodes(/*last_is_open=*/graph_.outputs.empty()));
    if (const int unused = NextUnnamedInput(); unused < graph_.num_listed_inputs) {
      return Invalid("inputs[", unused, "] has no name, and no node has an input left for it");
    }
    for (const std::string_view name :
         graph_.outputs.empty() ? nodes_.back().outputs : graph_.outputs) {
      if (!name.empty() || !graph_.outputs.empty()) TD_RETURN_IF_ERROR(AddOutput(name));
    }
    return Finish();
  }

 private:
  absl::Status Inner(Compiler& parent, const Body& body, PlanBody& compiled) {
    parent_ = &parent;
    body_ = &compiled;
    depth_ = parent.depth_ + 1;
    if (depth_ > kMostNesting) return Invalid("graphs nest more than ", kMostNesting, " deep");
    for (int i = 0; i < std::ssize(body.inputs); ++i) {
      TD_RETURN_IF_ERROR(NameInput(body.inputs[i], i));
    }
    for (const auto& [name, input] : body.constants) {
      TD_RETURN_IF_ERROR(NameInput(name, InputValue(input)));
    }
    TD_RETURN_IF_ERROR(FindSchemas());
    TD_RETURN_IF_ERROR(Nodes(/*last_is_open=*/false));
    for (const std::string_view name : body.outputs) TD_RETURN_IF_ERROR(AddOutput(name));
    return Finish();
  }

  absl::Status FindSchemas() {
    all_.nodes += std::ssize(nodes_);
    if (all_.nodes > all_.options.max_nodes) {
      return LimitExceeded("max-nodes",
                           absl::StrCat("the graph has ", all_.nodes, " nodes, and the limit is ",
                                        all_.options.max_nodes));
    }
    const bool alone = graph_.single_op && parent_ == nullptr;
    plan_.nodes.reserve(nodes_.size());
    for (int i = 0; i < std::ssize(nodes_); ++i) {
      const std::string_view name = nodes_[i].name;
      const std::string where = name.empty() ? absl::StrCat("nodes[", i, "]") : Quote(name);
      const absl::StatusOr<const Schema*> schema =
          nodes_[i].schema != nullptr ? nodes_[i].schema : all_.registry.Find(nodes_[i].op);
      if (!schema.ok()) return Within(alone ? "" : where, schema.status());
      const std::string_view op = (*schema)->name();
      plan_.nodes.push_back({.schema = *schema,
                             .label = alone ? std::string(op) : absl::StrCat(op, " (", where, ")"),
                             .index = i});
    }
    return absl::OkStatus();
  }

  // This plan's value for one of the outermost graph's inputs.
  int InputValue(int i) {
    if (parent_ != nullptr) return Capture(parent_->InputValue(i));
    return graph_.inputs[i].absent && graph_.inputs[i].constant == nullptr ? kNone : i;
  }

  int Capture(int outer) {
    if (outer == kNone) return kNone;
    const auto [it, is_new] = captured_.try_emplace(outer, plan_.num_values);
    if (!is_new) return it->second;
    if (const Tensor* constant = parent_->plan_.constant(outer)) {
      plan_.SetConstant(it->second, *constant);
    } else {
      body_->captures.emplace_back(outer, it->second);
    }
    return plan_.num_values++;
  }

  std::optional<int> Find(std::string_view name) {
    if (const auto it = values_.find(name); it != values_.end()) return it->second;
    const std::optional<int> outer = parent_ != nullptr ? parent_->Find(name) : std::nullopt;
    return outer ? std::optional(Capture(*outer)) : std::nullopt;
  }

  absl::Status NameInput(std::string_view name, int value) {
    if (name.empty() || values_.emplace(name, value).second) return absl::OkStatus();
    return Invalid("two inputs are called ", Quote(name));
  }

  absl::Status AddOutput(std::string_view name) {
    const int value = Find(name).value_or(kNone);
    if (value == kNone) return Within("outputs", NoSuchValue(name));
    outputs_.push_back(value);
    plan_.output_names.emplace_back(name);
    return absl::OkStatus();
  }

  absl::Status SingleOp() {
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
    TD_RETURN_IF_ERROR(ReadAttributes(0, resolver));
    if (graph_.outputs.empty()) GiveUsualResults(0);
    for (const std::string_view name : graph_.outputs) {
      TD_ASSIGN_OR_RETURN(const size_t index, ResultIndex(*node.schema, name));
      if (index >= node.results.size()) node.results.resize(index + 1, kNone);
      if (node.results[index] == kNone) node.results[index] = plan_.num_values++;
      outputs_.push_back(node.results[index]);
      plan_.output_names.emplace_back(name);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<size_t> ResultIndex(const Schema& schema, std::string_view name) const {
    if (!schema.variadic()) {
      for (size_t i = 0; i < schema.outputs().size(); ++i) {
        if (SameName(name, schema.outputs()[i])) return i;
      }
      if (SameName(name, Schema::kOutput)) return 0;
      return NoSuchResult(schema, name);
    }
    uint32_t index = 0;
    if (SameName(name.substr(0, 1), Schema::kOutput) && absl::SimpleAtoi(name.substr(1), &index) &&
        index < plan_.options.max_outputs) {
      return index;
    }
    return NoSuchResult(schema, name);
  }

  // For the last node, when nobody lists outputs.
  void GiveUsualResults(int index) {
    PlanNode& node = plan_.nodes[index];
    const bool is_control = node.schema->control() != Control::kNone;
    if (node.schema->variadic() && !is_control) {
      plan_.open_node = index;
      return;
    }
    const size_t count = is_control ? CountResults(node) : node.schema->usual_outputs();
    for (size_t i = 0; i < count; ++i) {
      node.results.push_back(plan_.num_values++);
      outputs_.push_back(node.results.back());
      plan_.output_names.push_back(node.schema->OutputName(i));
    }
  }

  absl::Status Nodes(bool last_is_open) {
    const int count = static_cast<int>(nodes_.size());
    last_is_open = last_is_open && nodes_.back().outputs.empty();
    for (int i = 0; i < count - (last_is_open ? 1 : 0); ++i) {
      TD_RETURN_IF_ERROR(Within(plan_.nodes[i].label, NameResults(i)));
    }
    for (int i = 0; i < count; ++i) {
      TD_RETURN_IF_ERROR(Checkpoint());
      TD_RETURN_IF_ERROR(Within(plan_.nodes[i].label, ConnectInputs(i)));
    }
    if (last_is_open) GiveUsualResults(count - 1);
    return absl::OkStatus();
  }

  absl::Status NameResults(size_t index) {
    PlanNode& node = plan_.nodes[index];
    const std::vector<std::string_view>& names = nodes_[index].outputs;
    if (std::ranges::all_of(names, &std::string_view::empty)) {
      return Invalid("it names no outputs, so nothing could read it");
    }
    if (const size_t most = node.schema->outputs().size();
        names.size() > most && !node.schema->variadic()) {
      return Invalid("it gives ", most, most == 1 ? " output" : " outputs", ", but the node names ",
                     names.size());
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

  // In the outermost graph, a name that nothing defines takes the next input that has no name.
  absl::Status ConnectInputs(size_t index) {
    NodeResolver resolver(plan_, plan_.nodes[index]);
    for (const std::string_view name : nodes_[index].inputs) {
      std::optional<int> value = name.empty() ? kNone : Find(name);
      if (!value) {
        if (parent_ != nullptr || NextUnnamedInput() == graph_.num_listed_inputs) {
          return NoSuchValue(name);
        }
        value = values_[name] = InputValue(unnamed_++);
      }
      TD_RETURN_IF_ERROR(resolver.ByPosition(*value));
    }
    return ReadAttributes(index, resolver);
  }

  absl::Status ReadAttributes(size_t index, NodeResolver& resolver) {
    const GraphNode& source = nodes_[index];
    PlanNode& node = plan_.nodes[index];
    for (const auto& [name, input] : source.tensors) {
      TD_RETURN_IF_ERROR(resolver.ByName(name, InputValue(input)));
    }
    for (const auto& [name, literal] : source.attrs) {
      TD_RETURN_IF_ERROR(resolver.Attribute(name, literal));
    }
    for (const Body& body : source.graphs) {
      TD_ASSIGN_OR_RETURN(const int parameter, resolver.Subgraph(body.parameter));
      TD_RETURN_IF_ERROR(AddBody(node, node.schema->parameters()[parameter].name, body));
    }
    TD_RETURN_IF_ERROR(resolver.Finish());
    const Schema::Measuring& measuring = node.schema->measuring();
    if (measuring.lowering != nullptr && !resolver.Given(measuring.unless)) AddMeasuring(node);
    return node.bodies.empty() ? absl::OkStatus() : CheckControl(node);
  }

  absl::Status AddBody(PlanNode& node, std::string_view parameter, const Body& body) {
    PlanBody compiled{.parameter = parameter, .plan = NewPlan(all_.options, body.inputs.size())};
    // Results stay on the device, but for the condition of a loop.
    compiled.plan->kept.assign(body.outputs.size(), true);
    if (node.schema->control() == Control::kLoop && !body.outputs.empty()) {
      compiled.plan->kept[0] = false;
    }
    TD_RETURN_IF_ERROR(
        Within(parameter, Compiler(all_, *compiled.plan, body.nodes).Inner(*this, body, compiled)));
    plan_.folded_bytes += compiled.plan->folded_bytes;
    const bool goes_first = parameter == "then_branch";
    node.bodies.insert(goes_first ? node.bodies.begin() : node.bodies.end(), std::move(compiled));
    return absl::OkStatus();
  }

  void AddMeasuring(PlanNode& node) {
    PlanNode& first = measuring_.emplace_back(node);
    first.measures = true;
    first.names_results = false;
    first.results.resize(1 + node.schema->measuring().carried);
    for (int& value : first.results) value = plan_.num_values++;
    node.measured = first.results;
  }

  absl::Status NoSuchValue(std::string_view name) const {
    std::vector<std::string_view> names;
    for (const auto& [known, value] : values_) {
      if (names.size() < 1000 && value != kNone) names.push_back(known);
    }
    return Invalid("no input and no node's output is called ", Quote(name), Suggest(name, names));
  }

  void FindFirstReaders() {
    std::vector<bool> read(plan_.inputs.size());
    for (const PlanNode& node : plan_.nodes) {
      for (size_t i = 0; i < node.operands.size(); ++i) {
        const int value = node.operands[i];
        if (value == kNone || value >= std::ssize(read) || read[value]) continue;
        read[value] = true;
        plan_.inputs[value].wanted_dtype = node.ParameterOf(i).wanted_dtype();
      }
    }
  }

  absl::Status Finish() {
    if (std::ssize(outputs_) > all_.options.max_outputs) {
      return LimitExceeded("max-outputs",
                           absl::StrCat("outputs has ", outputs_.size(),
                                        " entries, and the limit is ", all_.options.max_outputs));
    }
    FindFirstReaders();
    std::ranges::move(measuring_, std::back_inserter(plan_.nodes));
    TD_ASSIGN_OR_RETURN(std::vector<int> order, OrderLiveNodes(plan_, outputs_));
    if (all_.options.optimize) FoldConstants(plan_, order, outputs_, all_.fold_budget);
    TD_RETURN_IF_ERROR(Checkpoint());
    CutIntoSegments(plan_, order, outputs_);
    return absl::OkStatus();
  }

  Compilation& all_;
  const Graph& graph_;
  Plan& plan_;
  const std::span<const GraphNode> nodes_;
  // Both are null for the outermost graph.
  Compiler* parent_ = nullptr;
  PlanBody* body_ = nullptr;
  int depth_ = 0;

  absl::flat_hash_map<std::string_view, int> values_;
  absl::flat_hash_map<int, int> captured_;  // By the parent's value.
  int unnamed_ = 0;
  std::vector<PlanNode> measuring_;
  std::vector<int> outputs_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<const Plan>> Compile(const Graph& graph, const Registry& registry,
                                                    const PlanOptions& options) {
  if (graph.nodes.empty() && graph.outputs.empty()) return Invalid("the graph has no nodes");
  if (std::ssize(graph.outputs) > options.max_outputs) {
    return LimitExceeded("max-outputs",
                         absl::StrCat("outputs has ", graph.outputs.size(),
                                      " entries, and the limit is ", options.max_outputs));
  }
  std::shared_ptr<Plan> plan = NewPlan(options, graph.inputs.size());
  plan->kept = graph.kept;
  Compilation all{.graph = graph, .registry = registry, .options = options};
  TD_RETURN_IF_ERROR(Compiler(all, *plan, graph.nodes).Outermost());
  return plan;
}

}  // namespace tensord
