#include "kernels/cpu/kernels.h"

#include <chrono>
#include <utility>

#include "kernels/cpu/backend.h"
#include "kernels/cpu/elementwise.h"
#include "kernels/cpu/movement/kernels.h"
#include "kernels/tensor/error.h"
#include "kernels/tensor/host_memory.h"

namespace tensord::cpu {

size_t KernelSet::ScratchBytes(const Binding& binding, int threads) const {
  size_t bytes = 0;
  for (const Step& step : binding.steps) {
    const Entry& entry = entries_[NumberOf(step)];
    if (entry.scratch != nullptr) bytes = std::max(bytes, entry.scratch(step, threads));
  }
  return bytes;
}

const KernelSet& AllKernels() {
  static const KernelSet* const kKernels = [] {
    auto* kernels = new KernelSet;
    for (const auto add :
         {AddConversionKernels, AddMapKernels, AddRowKernels, AddCheckKernels, AddReductionKernels,
          AddContractionKernels, AddMovementKernels, AddSpatialKernels, AddRandomKernels}) {
      add(*kernels);
    }
    return kernels;
  }();
  return *kKernels;
}

absl::Status RunSteps(const Context& context, const Binding& binding,
                      std::vector<float>* step_seconds) {
  using Clock = std::chrono::steady_clock;
  const KernelSet& kernels = AllKernels();
  Context with_scratch = context;
  BufferPtr scratch;
  if (const size_t bytes = kernels.ScratchBytes(binding, context.threads()); bytes != 0) {
    TD_ASSIGN_OR_RETURN(scratch, AllocateHost(std::max<size_t>(bytes, 2 * kLineBytes)));
    with_scratch.scratch = scratch->data();
  }
  const std::vector<Step>& steps = binding.steps;
  bool check_waits = false;
  for (size_t i = 0; i < steps.size(); ++i) {
    const Clock::time_point start = step_seconds != nullptr ? Clock::now() : Clock::time_point();
    // A check that the next step repeats is needed only to describe that step's fault.
    const bool waits = i + 1 < steps.size() && GatherRepeatsCheck(steps[i], steps[i + 1]);
    std::optional<Fault> fault = waits ? std::nullopt : kernels.Run(with_scratch, steps[i]);
    if (std::exchange(check_waits, waits) && fault) fault = kernels.Run(with_scratch, steps[--i]);
    // First, since a check that was cut short may have missed an earlier fault.
    if (context.stopped()) return context.cancellation->status();
    if (fault) {
      fault->step = static_cast<int>(i);
      return DescribeFault(binding, *fault);
    }
    if (step_seconds != nullptr) {
      step_seconds->push_back(std::chrono::duration<float>(Clock::now() - start).count());
    }
  }
  return absl::OkStatus();
}

absl::Status Evaluate(const Binding& binding, absl::Span<std::byte* const> slots) {
  TD_RETURN_IF_ERROR(AllKernels().Check(binding));
  return RunSteps({.slots = slots}, binding);
}

}  // namespace tensord::cpu
