#include "kernels/graph/memory_plan.h"

#include <climits>
#include <map>
#include <numeric>
#include <utility>

namespace tensord {
namespace {

// "Value" is a slot of the binding as it came, and "slot" one of the result.
class Planner {
 public:
  explicit Planner(Binding& binding)
      : binding_(binding),
        values_(std::move(binding.slots)),
        last_use_(values_.size(), kDead),
        slot_of_(values_.size(), -1) {
    binding.slots.assign(values_.begin(), values_.begin() + binding.num_inputs);
    std::iota(slot_of_.begin(), slot_of_.begin() + binding.num_inputs, 0);
    for (int i = 0; i < std::ssize(binding.steps); ++i) {
      for (const View& view : binding.steps[i].inputs) last_use_[view.slot] = i;
      for (const View& view : binding.steps[i].outputs) last_use_[view.slot] = i;
    }
    for (const View& view : binding.outputs) last_use_[view.slot] = kOutput;
  }

  void Run() {
    for (int i = 0; i < std::ssize(binding_.steps); ++i) {
      Step& step = binding_.steps[i];
      if (std::holds_alternative<Affine>(step.primitive)) TryInPlace(step, i);
      for (const View& view : step.inputs) Place(view.slot);
      for (const View& view : step.outputs) Place(view.slot);
      for (View& view : step.inputs) Rename(view, i);
      for (View& view : step.outputs) Rename(view, i);
    }
    for (View& view : binding_.outputs) view.slot = Place(view.slot);
    for (size_t slot = binding_.num_inputs; slot < binding_.slots.size(); ++slot) {
      binding_.allocated_bytes =
          SaturatingAdd(binding_.allocated_bytes, binding_.slots[slot].bytes);
    }
  }

 private:
  static constexpr int kDead = -1;
  static constexpr int kOutput = INT_MAX;

  int NewSlot(Slot slot) {
    binding_.slots.push_back(slot);
    return static_cast<int>(binding_.slots.size()) - 1;
  }

  void TryInPlace(const Step& step, int index) {
    const View& x = step.inputs[0];
    const int y = step.outputs[0].slot;
    const int slot = slot_of_[x.slot];
    if (last_use_[x.slot] != index || binding_.slots[slot].bytes != x.bytes()) return;
    last_use_[x.slot] = kDead;
    slot_of_[y] =
        slot < binding_.num_inputs ? NewSlot({.bytes = x.bytes(), .reuses_input = slot}) : slot;
  }

  int Place(int value) {
    if (slot_of_[value] >= 0) return slot_of_[value];
    const size_t bytes = values_[value].bytes;
    const auto fit = free_.lower_bound(bytes);
    const size_t most = last_use_[value] == kOutput ? bytes : 2 * bytes;
    if (fit == free_.end() || fit->first > most) return slot_of_[value] = NewSlot({.bytes = bytes});
    slot_of_[value] = fit->second;
    free_.erase(fit);
    return slot_of_[value];
  }

  // Also frees the slot if `step` is the last to use it.
  void Rename(View& view, int step) {
    const int value = std::exchange(view.slot, slot_of_[view.slot]);
    if (last_use_[value] != step || view.slot < binding_.num_inputs) return;
    last_use_[value] = kDead;
    free_.emplace(binding_.slots[view.slot].bytes, view.slot);
  }

  Binding& binding_;
  const std::vector<Slot> values_;
  std::vector<int> last_use_;
  std::vector<int> slot_of_;
  std::multimap<size_t, int> free_;  // Slots by size.
};

}  // namespace

void PlanMemory(Binding& binding) { Planner(binding).Run(); }

}  // namespace tensord
