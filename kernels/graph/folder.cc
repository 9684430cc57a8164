#include "kernels/graph/folder.h"

#include <algorithm>
#include <ranges>

#include "kernels/tensor/error.h"
#include "kernels/tensor/host_memory.h"

namespace tensord {
namespace {

// A constant travels with every job, so only small results are worth folding.
constexpr size_t kMostFoldedWork = size_t{16} << 10;
constexpr size_t kMostFoldedBytes = size_t{1} << 10;
constexpr size_t kMostFoldedInAll = size_t{4} << 20;
// Binding cannot be cancelled, and admission does not count its memory.
constexpr size_t kMostDemandedWork = size_t{32} << 20;

}  // namespace

void Folder::AddConstant(int slot, const Tensor& tensor) {
  slots_.resize(binding_.slots.size());
  slots_[slot] = {.derivable = true, .value = tensor};
}

absl::StatusOr<bool> Folder::Offer(const Step& step) {
  slots_.resize(binding_.slots.size());
  bool known = true;
  for (const View& input : step.inputs) {
    if (!slots_[input.slot].derivable && binding_.slots[input.slot].bytes != 0) return false;
    known = known && (slots_[input.slot].value.buffer != nullptr || input.size() == 0);
  }
  size_t bytes = 0;
  for (const View& output : step.outputs) {
    slots_[output.slot].derivable = true;
    bytes = SaturatingAdd(bytes, output.bytes());
  }
  if (known && options_.optimize && options_.evaluator != nullptr && !check_is_pending_ &&
      step.work_bytes <= kMostFoldedWork && bytes <= kMostFoldedBytes &&
      offered_bytes_ <= kMostFoldedInAll) {
    offered_bytes_ += bytes;
    TD_RETURN_IF_ERROR(Run(step));
    return true;
  }
  pending_.push_back(binding_.steps.size());
  check_is_pending_ = check_is_pending_ || step.outputs.empty();
  return false;
}

absl::StatusOr<BufferPtr> Folder::Demand(int slot) {
  slots_.resize(binding_.slots.size());
  if (slots_[slot].value.buffer != nullptr) return slots_[slot].value.buffer;
  if (!slots_[slot].derivable || options_.evaluator == nullptr) {
    return absl::InternalError("a value that decides a shape is not known before the run");
  }
  slots_[slot].needed = true;
  const auto is_needed = [&](size_t index) {
    const Views& outputs = binding_.steps[index].outputs;
    return outputs.empty() ||
           std::ranges::any_of(outputs, [&](const View& y) { return slots_[y.slot].needed; });
  };
  demanded_work_ += pending_.size();
  for (const size_t index : std::views::reverse(pending_)) {
    if (!is_needed(index)) continue;
    const Step& step = binding_.steps[index];
    for (const View& input : step.inputs) slots_[input.slot].needed = true;
    demanded_work_ = SaturatingAdd(demanded_work_, step.work_bytes);
    for (const View& y : step.outputs) demanded_work_ = SaturatingAdd(demanded_work_, y.bytes());
  }
  if (demanded_work_ > kMostDemandedWork) {
    return absl::ResourceExhaustedError(
        absl::StrCat("its sizes or axes come from constants by more than ",
                     FormatBytes(kMostDemandedWork), " of work; give them directly"));
  }
  for (const size_t index : pending_) {
    if (is_needed(index)) TD_RETURN_IF_ERROR(Run(binding_.steps[index]));
  }
  std::erase_if(pending_, is_needed);
  check_is_pending_ = false;
  return slots_[slot].value.buffer;
}

absl::Status Folder::Run(const Step& step) {
  for (const View& output : step.outputs) {
    Tensor& value = slots_[output.slot].value;
    value = {.dtype = output.dtype, .shape = output.shape};
    TD_ASSIGN_OR_RETURN(value.buffer, AllocateHost(binding_.slots[output.slot].bytes));
  }
  Binding alone{.steps = {step}};
  std::vector<std::byte*> data;
  int last = -1;
  for (Views* views : {&alone.steps[0].inputs, &alone.steps[0].outputs}) {
    for (View& view : *views) {
      const Tensor& value = slots_[view.slot].value;
      // The inputs of a strided copy must go on sharing a slot.
      if (view.slot != last) data.push_back(value.buffer != nullptr ? value.data() : nullptr);
      last = std::exchange(view.slot, static_cast<int>(data.size()) - 1);
    }
  }
  return options_.evaluator(alone, data);
}

}  // namespace tensord
