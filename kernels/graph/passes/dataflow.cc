// What the passes share.
#include <algorithm>
#include <iterator>

#include "kernels/graph/passes/passes.h"

namespace tensord {

Dataflow::Dataflow(const Binding& binding)
    : producer(binding.slots.size(), -1),
      uses(binding.slots.size()),
      constant(binding.slots.size()) {
  for (int i = 0; i < std::ssize(binding.steps); ++i) {
    for (const View& view : binding.steps[i].inputs) ++uses[view.slot];
    for (const View& view : binding.steps[i].outputs) producer[view.slot] = i;
  }
  for (const View& view : binding.outputs) ++uses[view.slot];
  for (const Constant& known : binding.constants) constant[known.slot] = &known.tensor;
}

void NoteFusion(Step& into, Step& merged) {
  // The longer list stays where it is, so that a chain costs no more than its length.
  if (into.fused.size() < merged.fused.size()) into.fused.swap(merged.fused);
  std::ranges::move(merged.fused, std::back_inserter(into.fused));
  merged.fused.clear();
  if (merged.origin != into.origin && (into.fused.empty() || into.fused.back() != merged.origin)) {
    into.fused.push_back(merged.origin);
  }
}

void DropDeadSteps(Binding& binding) {
  std::vector<bool> read(binding.slots.size());
  for (const View& view : binding.outputs) read[view.slot] = true;
  auto kept = binding.steps.rbegin();
  for (auto step = kept; step != binding.steps.rend(); ++step) {
    const auto is_read = [&](const View& view) -> bool { return read[view.slot]; };
    if (step->labels.empty() && std::ranges::none_of(step->outputs, is_read)) continue;
    for (const View& view : step->inputs) read[view.slot] = true;
    if (kept != step) *kept = std::move(*step);
    ++kept;
  }
  binding.steps.erase(binding.steps.begin(), kept.base());
}

}  // namespace tensord
