#include <algorithm>
#include <climits>
#include <map>
#include <numeric>
#include <utility>

#include "kernels/graph/passes/passes.h"

namespace tensord {
namespace {

bool SameElements(const View& a, const View& b) {
  return a.dtype == b.dtype && a.offset == b.offset && a.size() == b.size() && a.dense() &&
         b.dense();
}

// "Value" is a slot of the binding as it came, and "slot" one of the result.
class Planner {
 public:
  Planner(Binding& binding, bool reuse)
      : binding_(binding),
        reuse_(reuse),
        first_constant_(binding.num_inputs),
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
    PlaceConstants();
    for (int i = 0; i < std::ssize(binding_.steps); ++i) {
      Step& step = binding_.steps[i];
      for (const View& view : step.inputs) Place(view.slot);
      if (reuse_) TryInPlace(step, i);
      for (const View& view : step.outputs) Place(view.slot);
      for (View& view : step.inputs) Rename(view, i);
      for (View& view : step.outputs) Rename(view, i);
      binding_.work_bytes = SaturatingAdd(binding_.work_bytes, step.work_bytes);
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

  void PlaceConstants() {
    std::erase_if(binding_.constants,
                  [&](const Constant& constant) { return last_use_[constant.slot] == kDead; });
    for (Constant& constant : binding_.constants) {
      constant.slot = slot_of_[constant.slot] = NewSlot(values_[constant.slot]);
    }
    binding_.num_inputs = static_cast<int>(binding_.slots.size());
  }

  bool MayOverwrite(const Step& step, int index, const View& x) const {
    const View& y = step.outputs[0];
    const int slot = slot_of_[x.slot];
    if (last_use_[x.slot] != index || (slot >= first_constant_ && slot < binding_.num_inputs) ||
        binding_.slots[slot].bytes != y.bytes() || values_[y.slot].bytes != y.bytes() ||
        x.size() != y.size() || x.bytes() != y.bytes()) {
      return false;
    }
    for (size_t i = 0; i < step.inputs.size(); ++i) {
      if (step.inputs[i].slot != x.slot) continue;
      if (!Overwritable(step, i) || !SameElements(step.inputs[i], x)) return false;
    }
    return true;
  }

  static bool Overwritable(const Step& step, size_t input) {
    return input < 32 && (step.overwritable >> input & 1U) != 0;
  }

  // An input's memory may prove not to be writable, so a value of the run's own comes first.
  void TryInPlace(const Step& step, int index) {
    const View* best = nullptr;
    for (size_t i = 0; i < step.inputs.size(); ++i) {
      const View& x = step.inputs[i];
      if (!Overwritable(step, i) || !MayOverwrite(step, index, x)) continue;
      if (best == nullptr || slot_of_[x.slot] >= binding_.num_inputs) best = &x;
    }
    if (best == nullptr) return;
    const int slot = slot_of_[best->slot];
    last_use_[best->slot] = kDead;
    slot_of_[step.outputs[0].slot] =
        slot < binding_.num_inputs ? NewSlot({.bytes = best->bytes(), .reuses_input = slot}) : slot;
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
    if (!reuse_ || last_use_[value] != step || view.slot < binding_.num_inputs) return;
    last_use_[value] = kDead;
    free_.emplace(binding_.slots[view.slot].bytes, view.slot);
  }

  Binding& binding_;
  const bool reuse_;
  const int first_constant_;
  const std::vector<Slot> values_;
  std::vector<int> last_use_;
  std::vector<int> slot_of_;
  std::multimap<size_t, int> free_;  // Slots by size.
};

}  // namespace

void PlanMemory(Binding& binding, bool reuse) { Planner(binding, reuse).Run(); }

}  // namespace tensord
