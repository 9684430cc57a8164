#include "server/schedule/split_writes.h"

#include <algorithm>

#include "kernels/graph/primitives/copy.h"
#include "kernels/graph/primitives/movement.h"

namespace tensord {
namespace {

// Indexed by slot: whether it may be taken out.
std::vector<bool> OnlyScattered(const Binding& binding) {
  std::vector<size_t> written(binding.slots.size());
  std::vector<bool> only(binding.slots.size(), true);
  for (const Step& step : binding.steps) {
    const bool scatters = step.primitive.Is<Scatter>();
    for (size_t i = 0; i < step.inputs.size(); ++i) {
      const int slot = step.inputs[i].slot;
      if (!scatters || i != Scatter::kData || slot != step.outputs[0].slot) only[slot] = false;
    }
    for (const View& y : step.outputs) {
      const int x = scatters ? step.inputs[Scatter::kData].slot : -1;
      if (scatters && (x == y.slot || x == binding.slots[y.slot].reuses_input)) {
        written[y.slot] = SaturatingAdd(written[y.slot], step.inputs[Scatter::kUpdates].bytes());
        if (written[y.slot] < y.bytes()) continue;
      }
      only[y.slot] = false;
    }
  }
  std::vector<bool> is_output(binding.slots.size());
  for (const View& y : binding.outputs) {
    if (is_output[y.slot]) only[y.slot] = false;
    is_output[y.slot] = true;
  }
  return only;
}

View InSlot(View view, int slot) {
  view.slot = slot;
  view.offset = 0;
  return view;
}

int AddSlot(Binding& binding, Slot slot) {
  binding.slots.push_back(slot);
  return static_cast<int>(binding.slots.size()) - 1;
}

void AddUpCosts(Binding& binding) {
  binding.allocated_bytes = binding.work_bytes = 0;
  for (size_t slot = binding.num_inputs; slot < binding.slots.size(); ++slot) {
    binding.allocated_bytes = SaturatingAdd(binding.allocated_bytes, binding.slots[slot].bytes);
  }
  for (const Step& step : binding.steps) {
    binding.work_bytes = SaturatingAdd(binding.work_bytes, step.work_bytes);
  }
}

std::shared_ptr<const SplitWrites> Split(const Binding& whole, const std::vector<int>& outputs) {
  SplitWrites split;
  Binding before = whole;
  Binding writes;
  const std::vector<bool> only_scattered = OnlyScattered(whole);
  // For the slot of a table, old or new: its number.
  std::vector<int> table_in(whole.slots.size(), -1);
  for (const int output : outputs) {
    const int slot = whole.outputs[output].slot;
    if (!only_scattered[slot]) continue;
    const Slot& table = whole.slots[slot];
    table_in[slot] = table_in[table.reuses_input] = AddSlot(writes, {.bytes = table.bytes});
    split.tables.push_back(output);
    split.table_bytes += table.bytes;
    before.outputs[output].slot = table.reuses_input;
    before.slots[slot] = {};
  }
  if (split.tables.empty()) return nullptr;

  const auto is_write = [&](const Step& step) {
    return !step.outputs.empty() && table_in[step.outputs[0].slot] >= 0;
  };
  const Step* tail =
      std::to_address(std::find_if_not(whole.steps.rbegin(), whole.steps.rend(), is_write).base());
  before.steps.clear();
  for (const Step& step : whole.steps) {
    if (!is_write(step)) {
      before.steps.push_back(step);
      continue;
    }
    Step& write = writes.steps.emplace_back(step);
    for (const int i : {Scatter::kIndices, Scatter::kUpdates}) {
      View operand = step.inputs[i];
      write.inputs[i] = InSlot(operand, AddSlot(writes, {.bytes = operand.bytes()}));
      // A later step may reuse the operand's memory, and another scatter a table's.
      if (&step < tail || table_in[operand.slot] >= 0) {
        const View copy = InSlot(operand, AddSlot(before, {.bytes = operand.bytes()}));
        before.steps.push_back({.primitive = StridedCopy{},
                                .inputs = {operand},
                                .outputs = {copy},
                                .origin = step.origin,
                                .work_bytes = 2 * operand.bytes()});
        operand = copy;
      }
      before.outputs.push_back(std::move(operand));
    }
    write.work_bytes =
        write.inputs[Scatter::kIndices].bytes() + write.inputs[Scatter::kUpdates].bytes();
  }

  writes.num_inputs = static_cast<int>(writes.slots.size());
  for (int table = 0; table < std::ssize(split.tables); ++table) {
    const int slot = AddSlot(writes, {.bytes = writes.slots[table].bytes, .reuses_input = table});
    writes.outputs.push_back(InSlot(whole.outputs[split.tables[table]], slot));
  }
  for (Step& write : writes.steps) {
    View& x = write.inputs[Scatter::kData];
    View& y = write.outputs[0];
    x.slot = table_in[x.slot] + (x.slot == y.slot ? writes.num_inputs : 0);
    y.slot = table_in[y.slot] + writes.num_inputs;
  }
  AddUpCosts(before);
  AddUpCosts(writes);
  split.before = std::make_shared<const Binding>(std::move(before));
  Binding in_place = writes;
  in_place.allocated_bytes = 0;
  split.in_place = std::make_shared<const Binding>(std::move(in_place));
  writes.work_bytes = SaturatingAdd(writes.work_bytes, SaturatingMul(split.table_bytes, 2));
  split.copying = std::make_shared<const Binding>(std::move(writes));
  return std::make_shared<const SplitWrites>(std::move(split));
}

struct KeptSplit {
  std::vector<int> outputs;
  std::shared_ptr<const SplitWrites> split;
};

}  // namespace

std::shared_ptr<const SplitWrites> SplitOffWrites(const Binding& binding,
                                                  const std::vector<int>& outputs) {
  if (outputs.empty()) return nullptr;
  const auto& kept = binding.steps.back().memo.Get<KeptSplit>(
      [&] { return KeptSplit{outputs, Split(binding, outputs)}; });
  return kept.outputs == outputs ? kept.split : Split(binding, outputs);
}

}  // namespace tensord
