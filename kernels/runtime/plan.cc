#include "kernels/runtime/plan.h"

#include <algorithm>

namespace tensord {

const Parameter& PlanNode::ParameterOf(size_t operand) const {
  const std::vector<Parameter>& parameters = schema->parameters();
  return operand < parameters.size() ? parameters[operand]
                                     : *std::ranges::find_if(parameters, &Parameter::is_list);
}

void PlanNode::ForEachRead(absl::FunctionRef<void(int, Use)> read) const {
  for (size_t i = 0; i < operands.size(); ++i) {
    if (operands[i] == kNone) continue;
    const Parameter& parameter = ParameterOf(i);
    const Use as_tensor = parameter.shape_only ? Use::kShape : Use::kTensor;
    read(operands[i], parameter.is_setting() ? Use::kHost : as_tensor);
  }
  for (size_t i = 0; i < measured.size(); ++i) {
    read(measured[i], i == 0 ? Use::kHost : Use::kTensor);
  }
  for (const PlanBody& body : bodies) {
    for (const auto& [outer, inner] : body.captures) read(outer, Use::kTensor);
  }
}

void Plan::SetConstant(int value, Tensor tensor) {
  if (value >= std::ssize(constants)) constants.resize(value + 1);
  constants[value] = std::move(tensor);
}

std::string Plan::OutputName(size_t i) const {
  return open_node == PlanNode::kNone ? output_names[i] : nodes[open_node].schema->OutputName(i);
}

size_t FoldedBytes(const Plan& plan) { return plan.folded_bytes; }

}  // namespace tensord
