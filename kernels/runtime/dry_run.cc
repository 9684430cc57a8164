// Binding a plan's segments without running them.
#include <algorithm>

#include "absl/functional/function_ref.h"
#include "kernels/runtime/execute.h"
#include "kernels/runtime/execution.h"

namespace tensord {
namespace {

using BindingPtr = std::shared_ptr<const Binding>;

// With a buffer if it is a constant of the binding's.
Tensor Outline(const Binding& binding, const View& view) {
  Tensor tensor{.dtype = view.dtype, .shape = view.shape};
  const auto constant = view.slot - (binding.num_inputs - std::ssize(binding.constants));
  if (constant >= 0 && view.slot < binding.num_inputs) {
    const Tensor& known = binding.constants[constant].tensor;
    tensor.buffer = known.buffer;
    tensor.offset = known.offset + view.byte_offset();
  }
  return tensor;
}

// Calls `bind` for each segment in turn. Returns the first that needs elements which only a run
// gives, or the number of segments.
absl::StatusOr<size_t> Walk(const Plan& plan, Values& values, Tensors& outputs,
                            absl::FunctionRef<absl::StatusOr<BindingPtr>(size_t)> bind) {
  for (size_t index = 0; index < plan.segments.size(); ++index) {
    const Segment& segment = plan.segments[index];
    const auto is_known = [&](int value) {
      return values[value].buffer != nullptr && values[value].on_host();
    };
    if (segment.is_control || !std::ranges::all_of(segment.host_inputs, is_known)) return index;
    TD_ASSIGN_OR_RETURN(const BindingPtr binding, bind(index));
    outputs.clear();
    for (const View& view : binding->outputs) outputs.push_back(Outline(*binding, view));
    for (size_t i = 0; index + 1 < plan.segments.size() && i < outputs.size(); ++i) {
      values[segment.outputs[i]] = outputs[i];
    }
    for (const int value : segment.expiring) values[value] = {};
  }
  return plan.segments.size();
}

}  // namespace

absl::StatusOr<std::optional<Tensors>> InferOutputs(const Plan& plan,
                                                    absl::Span<const Tensor> inputs) {
  Values values = NewValues(plan);
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (plan.constant(i) == nullptr) values[i] = inputs[i];
  }
  Tensors outputs;
  const auto bind = [&](size_t segment) -> absl::StatusOr<BindingPtr> {
    TD_ASSIGN_OR_RETURN(Binding binding, Bind(plan, segment, values));
    return std::make_shared<const Binding>(std::move(binding));
  };
  TD_ASSIGN_OR_RETURN(const size_t reached, Walk(plan, values, outputs, bind));
  if (reached < plan.segments.size()) return std::nullopt;
  return outputs;
}

Task<absl::StatusOr<Explanation>> ExplainPlan(const Plan& plan, Values values,
                                              const ExecutionContext& context) {
  Execution execution(context);
  for (const Segment& segment : plan.segments) {
    for (const int value : segment.host_inputs) {
      if (values[value].buffer == nullptr) continue;
      TD_CO_RETURN_IF_ERROR(CheckHostInput(plan, values[value]));
      TD_CO_RETURN_IF_ERROR(co_await execution.BringToHost(values[value]));
    }
  }
  Explanation explanation;
  Tensors outputs;
  const auto bind = [&](size_t segment) -> absl::StatusOr<BindingPtr> {
    TD_ASSIGN_OR_RETURN(BindingPtr binding, context.plans.Bind(plan, segment, values));
    TD_RETURN_IF_ERROR(context.device.kernels().Check(*binding));
    explanation.peak_bytes =
        std::max(explanation.peak_bytes,
                 PeakBytes(*binding, context.device, HeldBytes(plan, values, segment)));
    explanation.parts.push_back({.binding = binding, .device = context.device.name()});
    return binding;
  };
  TD_CO_ASSIGN_OR_RETURN(const size_t reached, Walk(plan, values, outputs, bind));
  if (reached < plan.segments.size()) {
    const Segment& rest = plan.segments[reached];
    explanation.note = absl::StrCat("the plan from ", plan.nodes[rest.nodes.at(0)].label,
                                    " on depends on the data; run it to see the rest");
  }
  co_return explanation;
}

size_t HeldBytes(const Plan& plan, const Values& values, size_t segment) {
  size_t bytes = 0;
  for (size_t earlier = 0; earlier < segment; ++earlier) {
    for (const int value : plan.segments[earlier].outputs) {
      if (!values[value].shape.empty()) bytes = SaturatingAdd(bytes, values[value].bytes());
    }
  }
  return bytes;
}

size_t PeakBytes(const Binding& binding, const Device& device, size_t held_bytes) {
  return SaturatingAdd(SaturatingAdd(binding.allocated_bytes, held_bytes),
                       device.HostScratchBytes(binding));
}

}  // namespace tensord
