#include "kernels/runtime/node_resolver.h"

#include "kernels/tensor/error.h"

namespace tensord {

NodeResolver::NodeResolver(Plan& plan, PlanNode& node)
    : plan_(plan), node_(node), given_(parameters().size()) {
  node.operands.assign(parameters().size(), PlanNode::kNone);
  node.settings.resize(parameters().size());
}

absl::Status NodeResolver::ByName(std::string_view name, int value) {
  TD_ASSIGN_OR_RETURN(const int index, node_.schema->Find(name));
  return Connect(index, value);
}

absl::Status NodeResolver::ByPosition(int value) {
  while (next_ < std::ssize(given_) && given_[next_] && !parameters()[next_].is_list) ++next_;
  if (next_ == std::ssize(given_)) {
    return Invalid("there are too many inputs (it takes ", node_.schema->ParameterNames(), ")");
  }
  if (!parameters()[next_].is_list) return Connect(next_++, value);
  if (value != PlanNode::kNone) return Connect(next_, value);
  return Invalid(parameters()[next_].name, " is a list, in which no input can be left out");
}

absl::Status NodeResolver::Attribute(std::string_view name, const Literal& literal) {
  TD_ASSIGN_OR_RETURN(const int index, node_.schema->Find(name));
  const Parameter& parameter = parameters()[index];
  TD_RETURN_IF_ERROR(Claim(index));
  if (parameter.is_setting()) {
    TD_ASSIGN_OR_RETURN(node_.settings[index], ReadSetting(parameter, literal));
  } else if (parameter.typed_like >= 0) {
    for (Scalar& item : node_.literals.emplace_back(index, literal).second.items) {
      if (auto* text = std::get_if<std::string_view>(&item))
        *text = plan_.texts.emplace_back(*text);
    }
    plan_.folded_bytes += literal.items.size() * sizeof(Scalar);
  } else {
    TD_ASSIGN_OR_RETURN(Tensor constant,
                        LiteralToTensor(literal, parameter.wanted_dtype(), parameter.name));
    node_.operands[index] = plan_.num_values++;
    plan_.folded_bytes += constant.bytes();
    plan_.SetConstant(node_.operands[index], std::move(constant));
  }
  return absl::OkStatus();
}

absl::StatusOr<int> NodeResolver::Subgraph(std::string_view name) {
  TD_ASSIGN_OR_RETURN(const int index, node_.schema->Find(name));
  if (parameters()[index].kind != Kind::kGraph) {
    return Invalid(parameters()[index].name, " is not a graph, so it does not go in graphs");
  }
  TD_RETURN_IF_ERROR(Claim(index));
  return index;
}

absl::Status NodeResolver::Finish() {
  for (size_t i = 0; i < given_.size(); ++i) {
    const Parameter& parameter = parameters()[i];
    if (given_[i]) continue;
    if (parameter.required) {
      return Invalid(parameter.name, " is missing (it takes ", node_.schema->ParameterNames(), ")");
    }
    if (!parameter.default_value) continue;
    TD_ASSIGN_OR_RETURN(node_.settings[i],
                        ReadSetting(parameter, Literal{.items = {*parameter.default_value}}));
  }
  return absl::OkStatus();
}

bool NodeResolver::Given(std::string_view name) const {
  return !name.empty() && given_[node_.schema->Find(name).value()];
}

absl::Status NodeResolver::Claim(int index) {
  if (given_[index]) return Invalid(parameters()[index].name, " is given twice");
  given_[index] = true;
  return absl::OkStatus();
}

absl::Status NodeResolver::Connect(int index, int value) {
  if (value == PlanNode::kNone) return absl::OkStatus();
  const Parameter& parameter = parameters()[index];
  if (!parameter.is_numeric()) {
    return Invalid(parameter.name, parameter.kind == Kind::kGraph
                                       ? " is a graph, so it goes in graphs, not in inputs"
                                       : " is a string, so it goes in attrs, not in inputs");
  }
  if (parameter.is_list && node_.operands[index] != PlanNode::kNone) {
    node_.operands.push_back(value);
    return absl::OkStatus();
  }
  node_.operands[index] = value;
  return Claim(index);
}

}  // namespace tensord
