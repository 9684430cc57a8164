// From a plan's segment and the sizes of its inputs to a binding.
#include "absl/container/flat_hash_map.h"
#include "kernels/graph/builder.h"
#include "kernels/runtime/plan.h"
#include "kernels/runtime/thread_work.h"
#include "kernels/tensor/error.h"

namespace tensord {
namespace {

constexpr int kNone = PlanNode::kNone;

class Binder {
 public:
  Binder(const Plan& plan, absl::Span<const Tensor> values)
      : plan_(plan),
        values_(values),
        builder_({.evaluator = plan.options.evaluator,
                  .optimize = plan.options.optimize,
                  .max_steps = kStepsForEachNode * plan.options.max_nodes,
                  .host_only = plan.options.host_only,
                  .precision = plan.options.precision}) {}

  void Expect(size_t nodes) { computed_.reserve(nodes); }

  void AddInput(int value) {
    inputs_[value] = builder_.AddInput(values_[value].dtype, values_[value].shape);
  }

  // Returns all of the node's results.
  absl::StatusOr<Views> Add(const PlanNode& node) {
    absl::StatusOr<Views> results = Lower(node);
    // What a lowering says after the builder has failed is about made-up sizes.
    if (!builder_.ok()) results = builder_.status();
    if (!results.ok()) {
      // A step that was folded has named its node already.
      const bool is_named = results.status().message().starts_with(node.label + ": ");
      return is_named ? results.status() : Within(node.label, results.status());
    }
    for (size_t i = 0; i < node.results.size(); ++i) {
      if (node.results[i] == kNone) continue;
      if (i >= results->size()) return Within(node.label, Missing(node, i, results->size()));
      computed_[node.results[i]] = (*results)[i];
    }
    return results;
  }

  View ViewOf(int value) {
    if (const auto it = computed_.find(value); it != computed_.end()) return it->second;
    if (const auto it = inputs_.find(value); it != inputs_.end()) return it->second;
    return KnownView(value);
  }

  absl::StatusOr<Binding> Finish(Views outputs, absl::Span<const bool> kept) {
    builder_.set_origin(plan_.op);
    return std::move(builder_).Finish(std::move(outputs), kept);
  }

 private:
  static constexpr int64_t kStepsForEachNode = 4;

  static absl::Status Missing(const PlanNode& node, size_t result, size_t count) {
    return Invalid("there is no output \"", node.schema->OutputName(result), "\": it gives ",
                   count);
  }

  const Tensor& HostValue(int value) const {
    const Tensor* constant = plan_.constant(value);
    return constant != nullptr ? *constant : values_[value];
  }

  View KnownView(int value) {
    const auto [it, is_new] = known_.try_emplace(value);
    if (is_new) it->second = builder_.AddConstant(HostValue(value));
    return it->second;
  }

  absl::StatusOr<Argument> Setting(const Parameter& parameter, int value) {
    const auto it = computed_.find(value);
    if (it == computed_.end()) {
      TD_RETURN_IF_ERROR(CheckHostInput(plan_, HostValue(value)));
      return ReadSetting(parameter, HostValue(value));
    }
    TD_RETURN_IF_ERROR(CheckHostInput(plan_, {.shape = it->second.shape}));
    TD_ASSIGN_OR_RETURN(const Tensor tensor, builder_.Evaluate(it->second));
    return ReadSetting(parameter, tensor);
  }

  View Operand(const PlanNode& node, int value, bool shape_only) {
    const bool known = node.decides && !shape_only && !computed_.contains(value);
    return known ? KnownView(value) : ViewOf(value);
  }

  absl::Status ReadOperands(const PlanNode& node, std::vector<Argument>& arguments) {
    for (size_t i = 0; i < node.operands.size(); ++i) {
      const int value = node.operands[i];
      if (value == kNone) continue;
      const Parameter& parameter = node.ParameterOf(i);
      Argument& argument = arguments[&parameter - node.schema->parameters().data()];
      if (parameter.is_setting()) {
        TD_ASSIGN_OR_RETURN(argument, Setting(parameter, value));
        continue;
      }
      View view = Operand(node, value, parameter.shape_only);
      if (parameter.typed_like < 0) TD_RETURN_IF_ERROR(CheckDType(parameter, view.dtype));
      if (!parameter.is_list) {
        argument = std::move(view);
        continue;
      }
      if (argument.index() == 0) argument = Views();
      std::get<Views>(argument).push_back(std::move(view));
    }
    return absl::OkStatus();
  }

  absl::Status MatchDTypes(const PlanNode& node, std::vector<Argument>& arguments) {
    const std::vector<Parameter>& parameters = node.schema->parameters();
    for (size_t i = 0; i < parameters.size(); ++i) {
      const int like = parameters[i].typed_like;
      if (like < 0) continue;
      const View* model = std::get_if<View>(&arguments[like]);
      for (const auto& [index, literal] : node.literals) {
        if (std::cmp_not_equal(index, i)) continue;
        TD_ASSIGN_OR_RETURN(
            const Tensor tensor,
            LiteralToTensor(literal, model != nullptr ? std::optional(model->dtype) : std::nullopt,
                            parameters[i].name));
        arguments[i] = builder_.AddConstant(tensor);
      }
      const View* view = std::get_if<View>(&arguments[i]);
      if (view == nullptr) continue;
      if (model != nullptr && view->dtype != model->dtype) {
        return Invalid(parameters[i].name, " is ", view->dtype, ", but ", parameters[like].name,
                       " is ", model->dtype, "; cast converts one");
      }
      TD_RETURN_IF_ERROR(CheckDType(parameters[i], view->dtype));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Views> Lower(const PlanNode& node) {
    std::vector<Argument> arguments = node.settings;
    TD_RETURN_IF_ERROR(ReadOperands(node, arguments));
    TD_RETURN_IF_ERROR(MatchDTypes(node, arguments));
    Args::Node facts{.named_results = node.names_results ? std::ssize(node.results) : 0,
                     .max_results = plan_.options.max_outputs,
                     .index = node.index};
    if (!node.measures) {
      for (const int value : node.results) facts.wanted.push_back(value != kNone);
    }
    if (!node.measured.empty()) {
      TD_ASSIGN_OR_RETURN(Argument sizes,
                          Setting({.name = "a size", .kind = Kind::kInts}, node.measured[0]));
      facts.measured = std::get<Shape>(std::move(sizes));
      for (size_t i = 1; i < node.measured.size(); ++i) {
        facts.carried.push_back(Operand(node, node.measured[i], /*shape_only=*/false));
      }
    }
    builder_.set_origin(node.label);
    const Schema& schema = *node.schema;
    const Lowering lowering = node.measures ? schema.measuring().lowering : schema.lowering();
    return lowering(builder_, Args(schema, arguments, facts));
  }

  const Plan& plan_;
  const absl::Span<const Tensor> values_;
  Builder builder_;
  // By value.
  absl::flat_hash_map<int, View> inputs_;
  absl::flat_hash_map<int, View> known_;
  absl::flat_hash_map<int, View> computed_;
};

}  // namespace

absl::Status CheckHostInput(const Plan& plan, const Tensor& value) {
  if (value.size() <= plan.options.max_outputs) return absl::OkStatus();
  return LimitExceeded(
      "max-outputs",
      absl::StrCat(plan.op, ": an input that gives axes, sizes or a factor has ", value.size(),
                   " elements, and the limit is ", plan.options.max_outputs));
}

absl::StatusOr<Binding> Bind(const Plan& plan, size_t segment, absl::Span<const Tensor> values) {
  const Segment& part = plan.segments[segment];
  Binder binder(plan, values);
  binder.Expect(part.nodes.size());
  for (const int value : part.inputs) binder.AddInput(value);
  Views outputs;
  for (const int index : part.nodes) {
    TD_RETURN_IF_ERROR(Checkpoint());
    TD_ASSIGN_OR_RETURN(Views results, binder.Add(plan.nodes[index]));
    if (index == plan.open_node) outputs = std::move(results);
  }
  for (const int value : part.outputs) outputs.push_back(binder.ViewOf(value));

  if (segment + 1 < plan.segments.size()) {
    // A later segment takes each input for a whole buffer.
    const absl::InlinedVector<bool, 8> whole(outputs.size(), true);
    return binder.Finish(std::move(outputs), whole);
  }
  if (plan.kept.size() > outputs.size()) {
    return Invalid("store_as has ", plan.kept.size(), " entries, but the run has ", outputs.size(),
                   outputs.size() == 1 ? " output" : " outputs");
  }
  return binder.Finish(std::move(outputs), plan.kept);
}

absl::StatusOr<Binding> BindConstantNode(const Plan& plan, const PlanNode& node) {
  Binder binder(plan, {});
  TD_RETURN_IF_ERROR(binder.Add(node).status());
  Views outputs;
  for (const int value : node.results) {
    if (value != kNone) outputs.push_back(binder.ViewOf(value));
  }
  const absl::InlinedVector<bool, 8> whole(outputs.size(), true);
  return binder.Finish(std::move(outputs), whole);
}

}  // namespace tensord
