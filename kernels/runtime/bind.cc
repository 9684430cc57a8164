// From a plan's segment and the sizes of its inputs to a binding.
#include "absl/container/flat_hash_map.h"
#include "kernels/graph/builder.h"
#include "kernels/runtime/plan.h"
#include "kernels/tensor/error.h"

namespace tensord {
namespace {

using ViewsByValue = absl::flat_hash_map<int, View>;

absl::StatusOr<Views> Lower(const Plan& plan, const PlanNode& node, absl::Span<const Tensor> values,
                            const ViewsByValue& views, Builder& builder) {
  std::vector<Argument> arguments = node.settings;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Parameter& parameter = node.schema->parameters()[i];
    const int value = node.operands[i];
    if (value == PlanNode::kNone) continue;
    if (parameter.is_setting()) {
      TD_ASSIGN_OR_RETURN(arguments[i], ReadSetting(parameter, values[value]));
    } else {
      TD_RETURN_IF_ERROR(CheckDType(parameter, views.at(value).dtype));
      arguments[i] = views.at(value);
    }
  }
  const Args args(*node.schema, std::move(arguments),
                  node.names_results ? std::ssize(node.results) : 0, plan.limits.max_outputs);
  builder.set_origin(node.label);
  TD_ASSIGN_OR_RETURN(Views results, node.schema->lowering()(builder, args));
  if (results.size() < node.results.size()) {
    return Invalid("there is no output \"", Schema::kOutput, node.results.size() - 1,
                   "\": it gives ", results.size());
  }
  return results;
}

}  // namespace

absl::Status CheckHostInput(const Plan& plan, const Tensor& value) {
  if (value.size() <= plan.limits.max_outputs) return absl::OkStatus();
  return LimitExceeded(
      "max-outputs",
      absl::StrCat(plan.op, ": an input that gives axes, sizes or a factor has ", value.size(),
                   " elements, and the limit is ", plan.limits.max_outputs));
}

absl::StatusOr<Binding> Bind(const Plan& plan, size_t segment, absl::Span<const Tensor> values) {
  const Segment& part = plan.segments[segment];
  Builder builder;
  ViewsByValue views;
  for (const int value : part.inputs) {
    views[value] = builder.AddInput(values[value].dtype, values[value].shape);
  }
  Views outputs;
  for (const int index : part.nodes) {
    const PlanNode& node = plan.nodes[index];
    absl::StatusOr<Views> results = Lower(plan, node, values, views, builder);
    if (!results.ok()) return Within(node.label, results.status());
    for (size_t i = 0; i < node.results.size(); ++i) {
      if (node.results[i] != PlanNode::kNone) views[node.results[i]] = (*results)[i];
    }
    if (index == plan.open_node) outputs = *std::move(results);
  }
  for (const int value : part.outputs) outputs.push_back(views.at(value));

  if (segment + 1 < plan.segments.size()) {
    // A later segment takes each input for a whole buffer.
    const absl::InlinedVector<bool, 8> whole(outputs.size(), true);
    return std::move(builder).Finish(std::move(outputs), whole);
  }
  if (plan.kept.size() > outputs.size()) {
    return Invalid("store_as has ", plan.kept.size(), " entries, but the run has ", outputs.size(),
                   outputs.size() == 1 ? " output" : " outputs");
  }
  builder.set_origin(plan.op);
  return std::move(builder).Finish(std::move(outputs), plan.kept);
}

}  // namespace tensord
