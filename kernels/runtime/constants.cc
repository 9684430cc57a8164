#include "kernels/runtime/constants.h"

#include <algorithm>

#include "kernels/runtime/thread_work.h"
#include "kernels/tensor/host_memory.h"

namespace tensord {
namespace {

// What an 8-bit weight grows by when it becomes float64.
constexpr size_t kMostGrowth = 8;
// So that a shape or a short range may come from nothing.
constexpr size_t kSlackBytes = 1024;

// The node's results that are read; empty if it is not to be folded.
Tensors Compute(const Plan& plan, const PlanNode& node, size_t read_bytes, size_t& budget) {
  const absl::StatusOr<Binding> binding = BindConstantNode(plan, node);
  if (!binding.ok() || binding->allocated_bytes > kMostGrowth * read_bytes + kSlackBytes ||
      binding->work_bytes / 2 > budget) {
    return {};
  }
  budget -= binding->work_bytes / 2;
  std::vector<Tensor> slots(binding->slots.size());
  for (const Constant& constant : binding->constants) slots[constant.slot] = constant.tensor;
  std::vector<std::byte*> data;
  for (size_t i = 0; i < slots.size(); ++i) {
    if (slots[i].buffer == nullptr) {
      slots[i].buffer = AllocateHost(binding->slots[i].bytes).value_or(nullptr);
    }
    if (slots[i].buffer == nullptr) return {};
    data.push_back(slots[i].data());
  }
  if (!plan.options.evaluator(*binding, data).ok()) return {};
  Tensors results;
  for (const View& view : binding->outputs) {
    const Tensor& slot = slots[view.slot];
    results.push_back({view.dtype, view.shape, slot.buffer, slot.offset + view.byte_offset()});
  }
  return results;
}

}  // namespace

void FoldConstants(Plan& plan, std::vector<int>& order, const std::vector<int>& outputs,
                   size_t& budget) {
  if (plan.options.evaluator == nullptr) return;
  std::vector<int> readers(plan.num_values);
  for (const int value : outputs) ++readers[value];
  for (const int index : order) {
    plan.nodes[index].ForEachRead([&](int value, Use /*use*/) { ++readers[value]; });
  }
  std::vector<int> made;
  std::erase_if(order, [&](int index) {
    const PlanNode& node = plan.nodes[index];
    bool foldable = node.bodies.empty() && index != plan.open_node && Checkpoint().ok();
    size_t read_bytes = 0;
    node.ForEachRead([&](int value, Use /*use*/) {
      const Tensor* constant = plan.constant(value);
      foldable = foldable && constant != nullptr;
      if (foldable) read_bytes += constant->bytes();
    });
    Tensors results = foldable ? Compute(plan, node, read_bytes, budget) : Tensors();
    if (results.empty()) return false;
    Tensor* result = results.data();
    for (const int value : node.results) {
      if (value == PlanNode::kNone) continue;
      plan.SetConstant(value, std::move(*result++));
      made.push_back(value);
    }
    node.ForEachRead([&](int value, Use /*use*/) {
      if (--readers[value] == 0) plan.constants[value] = {};
    });
    return true;
  });
  for (const int value : made) {
    if (const Tensor* constant = plan.constant(value)) plan.folded_bytes += constant->bytes();
  }
}

Task<absl::StatusOr<BufferPtr>> ConstantReplicas::On(Accelerator& gpu, BufferPtr constant) {
  const std::pair<const Accelerator*, const Buffer*> key(&gpu, constant.get());
  {
    const absl::MutexLock lock(mutex_);
    if (const auto it = copies_.find(key); it != copies_.end()) co_return it->second;
  }
  const auto import = [&](Device::BufferDone done) { gpu.Import(constant, std::move(done)); };
  TD_CO_ASSIGN_OR_RETURN(BufferPtr copy, co_await Await<absl::StatusOr<BufferPtr>>(import));
  const absl::MutexLock lock(mutex_);
  co_return copies_.try_emplace(key, std::move(copy)).first->second;
}

}  // namespace tensord
