#include "kernels/cpu/kernels.h"

#include <variant>

namespace tensord::cpu {

absl::Status RunSteps(const Context& context, const Binding& binding) {
  for (size_t i = 0; i < binding.steps.size(); ++i) {
    const Step& step = binding.steps[i];
    std::optional<Fault> fault =
        std::visit([&](const auto& op) { return Run(context, step, op); }, step.primitive);
    // First, since a check that was cut short may have missed an earlier fault.
    if (context.stopped()) return context.cancellation->status();
    if (fault) {
      fault->step = static_cast<int>(i);
      return DescribeFault(binding, *fault);
    }
  }
  return absl::OkStatus();
}

}  // namespace tensord::cpu
