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
          .scratch = scratch_.data,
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
  if (scratch_bytes <= scratch_bytes_) return;
  found_.wanted = false;  // The key does not name this scratch memory.
  if (workspace_ != nullptr) {
    context_.memory.WantWorkspace(seat_->lane, plan_.scratch_offset + scratch_bytes);
  }
  if (absl::StatusOr<Memory> larger = Allocate(JobPlan::kApart, scratch_bytes); larger.ok()) {
    scratch_ = *std::move(larger);
    return;
  }
  std::erase_if(library_calls_,
                [&](const auto& call) { return call.second.scratch_bytes() > scratch_bytes_; });
}

void JobRun::FindRecording() {
  key_ = {.binding = job_.binding, .kernel_changes = context_.gpu.kernel_changes()};
  key_.addresses.reserve(4 + slots_.size());
  key_.addresses = {job_.binding.get(), seat_, scratch_.data, scratch_.data + scratch_bytes_};
  for (const Memory& slot : slots_) key_.addresses.push_back(slot.data);
  found_ = context_.recordings.Find(key_, job_.binding->steps.size());
}

absl::Status JobRun::EnqueueSteps(Mode mode, Launch launch) {
  const std::vector<Step>& steps = job_.binding->steps;
  const Lane lane = seat_->lane;
  absl::Status status;
  const auto find = [&](const Map& map, const MapLayout& layout) -> const void* {
    std::shared_ptr<const void> kernel = context_.generated.Find(map, layout);
    return kernel != nullptr ? generated_.emplace_back(std::move(kernel)).get() : nullptr;
  };
  const auto launch_step = [&](const Step& step, const StepContext& operands) {
    ForEachLaunch(step, operands, find, [&](const KernelLaunch& kernel) {
      if (status.ok()) status = launch(kernel);
    });
  };

  Addresses addresses;
  auto call = library_calls_.begin();
  if (job_.time_steps) status = timer_.Mark(lane);
  for (int i = 0; status.ok() && i < std::ssize(steps); ++i) {
    if (i != 0 && !plan_.quick) TD_RETURN_IF_ERROR(Stopped());
    const StepContext operands = ContextOf(i, addresses);
    context_.gpu.runtime().Declare(steps[i], operands, context_.gpu.stream(lane));
    if (call == library_calls_.end() || call->first != i) {
      launch_step(steps[i], operands);
    } else if (mode == Mode::kRecord) {
      TD_RETURN_IF_ERROR(context_.libraries.Enqueue((call++)->second, operands, lane, launch_step));
    } else {
      TD_RETURN_IF_ERROR(Pace());
      context_.libraries.Run((call++)->second, steps[i], operands, lane, launch_step);
    }
    if (job_.time_steps && status.ok()) status = timer_.Mark(lane);
  }
  return status;
}

// Errors are not checked here: if one is more than the capture's, the plain launches report it.
Recordings::Made JobRun::Record() {
  constexpr size_t kMostLaunches = 4096;
  constexpr size_t kLaunchesPerCall = 2;  // A guess at a library's own.
  Gpu& gpu = context_.gpu;
  Stream stream = gpu.stream(seat_->lane);
  TD_RETURN_IF_ERROR(gpu.runtime().BeginCapture(stream));
  size_t launches = kLaunchesPerCall * library_calls_.size();
  const absl::Status status = EnqueueSteps(Mode::kRecord, [&](const KernelLaunch& kernel) {
    if (++launches > kMostLaunches) return absl::OutOfRangeError("");
    return gpu.runtime().Launch(kernel, stream);
  });
  TD_RETURN_IF_ERROR(gpu.health());
  const absl::StatusOr<Graph> graph = gpu.runtime().EndCapture(stream);
  if (!graph.ok()) return status.ok() ? graph.status() : status;
  std::vector<std::shared_ptr<const void>> code(generated_.begin(), generated_.end());
  for (const auto& [step, planned] : library_calls_) code.push_back(planned.call);
  auto recording = std::make_shared<const Recording>(gpu, *graph, launches, std::move(code));
  TD_RETURN_IF_ERROR(status);
  return recording;
}

void JobRun::MakeRecording() {
  if (!Stopped().ok()) return;
  const Recordings::Made made = Record();
  if (!Stopped().ok()) return;
  context_.recordings.Add(key_, made);
  found_.recording = made.value_or(nullptr);
}

absl::Status JobRun::Compute() {
  Gpu& gpu = context_.gpu;
  Stream stream = gpu.stream(seat_->lane);
  TD_RETURN_IF_ERROR(Stopped());
  if (!seat_->key_is_clear) {
    static_assert(kNoFault == ~uint64_t{0});
    TD_RETURN_IF_ERROR(
        gpu.Check(gpu.runtime().Fill(seat_->fault_key, 0xff, sizeof(kNoFault), stream)));
    seat_->key_is_clear = true;
  }
  if (found_.recording != nullptr) return found_.recording->Launch(seat_->lane);

  const auto launch = [&](const KernelLaunch& kernel) {
    TD_RETURN_IF_ERROR(Pace());
    return gpu.Check(gpu.runtime().Launch(kernel, stream));
  };
  if (!plan_.quick || job_.binding->steps.size() <= 1 || job_.time_steps) {
    return EnqueueSteps(Mode::kRun, launch);
  }
  LaunchList& listed = seat_->launches;
  listed.Clear();
  TD_RETURN_IF_ERROR(EnqueueSteps(Mode::kRun, [&](const KernelLaunch& kernel) {
    listed.Add(kernel);
    return absl::OkStatus();
  }));
  if (listed.size() >= context_.tuning.graph_launches &&
      context_.graphs.Replay(listed, generated_)) {
    return absl::OkStatus();
  }
  for (size_t i = 0; i < listed.size(); ++i) TD_RETURN_IF_ERROR(launch(listed[i]));
  return absl::OkStatus();
}

}  // namespace tensord::cuda
