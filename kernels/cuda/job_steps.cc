// The part of JobRun that enqueues the steps.
#include <algorithm>

#include "kernels/cuda/job_run.h"
#include "kernels/cuda/kernels/launch_map.h"
#include "kernels/tensor/error.h"

namespace tensord::cuda {
namespace {

// The memory that a failed job still needs as it was at the fault: the operands that its message
// may quote, and inputs that would be overwritten in place.
class Evidence {
 public:
  explicit Evidence(const Binding& binding) : binding_(binding), ranges_(binding.slots.size()) {}

  void Add(const Step& step) {
    if (step.labels.empty()) return;
    may_have_faulted_ = true;
    for (const View& view : step.inputs) {
      if (!kIntegerTypes.contains(view.dtype) || view.size() == 0) continue;
      Range& range = ranges_[view.slot];
      range.begin = std::min(range.begin, view.byte_offset());
      range.end = std::max(range.end, view.byte_offset() + view.bytes());
    }
  }

  bool Overlaps(const View& view) const {
    if (view.slot < binding_.num_inputs || binding_.slots[view.slot].reuses_input >= 0) {
      return may_have_faulted_;
    }
    const Range& range = ranges_[view.slot];
    return view.byte_offset() < range.end && range.begin < view.byte_offset() + view.bytes();
  }

 private:
  struct Range {
    size_t begin = SIZE_MAX;
    size_t end = 0;
  };

  const Binding& binding_;
  std::vector<Range> ranges_;
  bool may_have_faulted_ = false;
};

}  // namespace

StepContext JobRun::ContextOf(int index, Addresses& addresses) const {
  const Step& step = job_.binding->steps[index];
  const auto address = [&](const View& view) {
    return slots_[view.slot].data + (view.size() == 0 ? 0 : view.byte_offset());
  };
  addresses.inputs.clear();
  addresses.outputs.clear();
  for (const View& view : step.inputs) addresses.inputs.push_back(address(view));
  for (const View& view : step.outputs) addresses.outputs.push_back(address(view));
  return {.step = index,
          .inputs = addresses.inputs,
          .outputs = addresses.outputs,
          .scratch = scratch_ != nullptr ? scratch_->data() : nullptr,
          .fault = {reinterpret_cast<uint64_t*>(seat_->fault_key), &seat_->report->raised},
          .multiprocessors = context_.gpu.info().multiprocessors};
}

void JobRun::PlanLibraryCalls() {
  const std::vector<Step>& steps = job_.binding->steps;
  Evidence evidence(*job_.binding);
  Addresses addresses;
  size_t scratch_bytes = 0;
  for (int i = 0; i < std::ssize(steps) && Stopped().ok(); evidence.Add(steps[i++])) {
    if (!WantsLibrary(steps[i], context_.tuning)) continue;
    std::optional<Libraries::Planned> planned = context_.libraries.Plan(
        steps[i], ContextOf(i, addresses), evidence.Overlaps(steps[i].outputs[0]), seat_->lane);
    if (!planned) continue;
    scratch_bytes = std::max(scratch_bytes, planned->scratch_bytes());
    library_calls_.emplace_back(i, *std::move(planned));
  }
  if (scratch_bytes <= plan_.scratch_bytes) return;
  if (absl::StatusOr<BufferPtr> larger = context_.memory.Allocate(scratch_bytes); larger.ok()) {
    scratch_ = *std::move(larger);
    return;
  }
  std::erase_if(library_calls_, [&](const auto& call) {
    return call.second.scratch_bytes() > plan_.scratch_bytes;
  });
}

absl::Status JobRun::Compute() {
  Gpu& gpu = context_.gpu;
  Stream stream = gpu.stream(seat_->lane);
  const std::vector<Step>& steps = job_.binding->steps;
  TD_RETURN_IF_ERROR(Stopped());
  if (!seat_->key_is_clear) {
    static_assert(kNoFault == ~uint64_t{0});
    TD_RETURN_IF_ERROR(
        gpu.Check(gpu.runtime().Fill(seat_->fault_key, 0xff, sizeof(kNoFault), stream)));
    seat_->key_is_clear = true;
  }

  absl::Status status;
  const auto launch = [&](const KernelLaunch& kernel) {
    if (status.ok()) status = Pace();
    if (status.ok()) status = gpu.Check(gpu.runtime().Launch(kernel, stream));
  };
  const auto find = [&](const Map& map, const MapLayout& layout) -> const void* {
    std::shared_ptr<const void> kernel = context_.generated.Find(map, layout);
    return kernel != nullptr ? generated_.emplace_back(std::move(kernel)).get() : nullptr;
  };
  LaunchList& listed = seat_->launches;
  listed.Clear();
  const bool may_replay = plan_.quick && steps.size() > 1 && !job_.time_steps;
  const auto launch_step = [&](const Step& step, const StepContext& operands) {
    ForEachLaunch(step, operands, find, [&](const KernelLaunch& kernel) {
      may_replay ? listed.Add(kernel) : launch(kernel);
    });
  };

  Addresses addresses;
  auto call = library_calls_.begin();
  if (job_.time_steps) status = timer_.Mark(seat_->lane);
  for (int i = 0; status.ok() && i < std::ssize(steps); ++i) {
    if (i != 0 && !may_replay) TD_RETURN_IF_ERROR(Stopped());
    const StepContext operands = ContextOf(i, addresses);
    gpu.runtime().Declare(steps[i], operands, stream);
    if (call != library_calls_.end() && call->first == i) {
      TD_RETURN_IF_ERROR(Pace());
      context_.libraries.Run((call++)->second, steps[i], operands, seat_->lane, launch_step);
    } else {
      launch_step(steps[i], operands);
    }
    if (job_.time_steps && status.ok()) status = timer_.Mark(seat_->lane);
  }
  if (listed.size() >= context_.tuning.graph_launches &&
      context_.graphs.Replay(listed, generated_)) {
    return status;
  }
  for (size_t i = 0; i < listed.size(); ++i) launch(listed[i]);
  return status;
}

}  // namespace tensord::cuda
