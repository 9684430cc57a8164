#include "kernels/cuda/job_plan.h"

#include <algorithm>

#include "kernels/cuda/launch.h"
#include "kernels/cuda/libraries/library_step.h"
#include "kernels/cuda/pinned_memory.h"

namespace tensord::cuda {
namespace {

using Place = JobPlan::Place;

class Mailbox {
 public:
  explicit Mailbox(size_t bytes) : bytes_(bytes) {}

  size_t Take(size_t bytes) {
    if (used_ > bytes_ || bytes > bytes_ - used_) return JobPlan::kNoMail;
    return std::exchange(used_, used_ + (bytes + 127) / 128 * 128);
  }

 private:
  const size_t bytes_;
  size_t used_ = 0;
};

// A step with more work than its operands have bytes goes over them several times.
size_t Passes(const Step& step) {
  size_t bytes = 1;
  for (const View& view : step.inputs) bytes = SaturatingAdd(bytes, view.bytes());
  for (const View& view : step.outputs) bytes = SaturatingAdd(bytes, view.bytes());
  return step.work_bytes / bytes + 1;
}

void FindUses(const Job& job, const Tuning& tuning, JobPlan& plan) {
  const Binding& binding = *job.binding;
  plan.slots.resize(binding.slots.size());
  for (const Step& step : binding.steps) {
    const size_t passes = Passes(step);
    for (const View& view : step.inputs) {
      JobPlan::SlotUse& use = plan.slots[view.slot];
      use.read = true;
      use.read_bytes = SaturatingAdd(use.read_bytes, SaturatingMul(view.bytes(), passes));
    }
    plan.uses_libraries |= WantsLibrary(step, tuning);
    plan.scratch_bytes = std::max(plan.scratch_bytes, ScratchBytes(step));
  }
  for (const Slot& slot : binding.slots) {
    if (slot.reuses_input >= 0) plan.slots[slot.reuses_input].reused = true;
  }
  for (size_t i = 0; i < binding.outputs.size(); ++i) {
    if (!job.to_host[i]) plan.slots[binding.outputs[i].slot].stays = true;
  }
}

void FindDownloads(const Job& job, JobPlan& plan) {
  const std::vector<View>& outputs = job.binding->outputs;
  absl::InlinedVector<int, 4> wanted;
  for (int i = 0; i < std::ssize(outputs); ++i) {
    const int slot = outputs[i].slot;
    const bool on_host = slot < job.binding->num_inputs && job.inputs[slot].on_host();
    if (job.to_host[i] && !on_host && outputs[i].size() != 0) wanted.push_back(i);
  }
  std::ranges::sort(wanted, {},
                    [&](int i) { return std::pair(outputs[i].slot, outputs[i].byte_offset()); });
  plan.download_of.assign(outputs.size(), -1);
  for (const int i : wanted) {
    const View& view = outputs[i];
    JobPlan::Range* last = plan.downloads.empty() ? nullptr : &plan.downloads.back();
    const size_t offset = last != nullptr ? view.byte_offset() - last->begin : 0;
    if (last != nullptr && last->slot == view.slot && offset <= last->bytes &&
        offset % SizeOf(view.dtype) == 0) {
      last->bytes = std::max(last->bytes, offset + view.bytes());
    } else {
      plan.downloads.push_back({view.slot, view.byte_offset(), view.bytes()});
    }
    plan.download_of[i] = static_cast<int>(plan.downloads.size()) - 1;
  }
}

bool MayOverwrite(const Job& job, const JobPlan& plan, int input) {
  if (input < 0) return false;
  if (plan.slots[input].place != Place::kResident) return plan.slots[input].place == Place::kOwn;
  const BufferPtr& buffer = job.inputs[input].buffer;
  return buffer->writable() && std::ranges::count(job.inputs, buffer, &Tensor::buffer) == 1;
}

void PlaceSlots(const Job& job, const Tuning& tuning, JobPlan& plan) {
  const Binding& binding = *job.binding;
  Mailbox mailbox(plan.quick ? tuning.quick_mailbox_bytes : tuning.bulk_mailbox_bytes);
  plan.gpu_bytes = plan.scratch_bytes;
  plan.packed = {};
  plan.large_uploads = plan.large_downloads = false;
  for (int i = 0; i < std::ssize(plan.slots); ++i) {
    JobPlan::SlotUse& use = plan.slots[i];
    const size_t bytes = binding.slots[i].bytes;
    use.mail = JobPlan::kNoMail;
    use.place = Place::kOwn;
    if (i >= binding.num_inputs) {
      if (plan.quick && !use.read && !use.stays) use.mail = mailbox.Take(bytes);
      if (use.mail != JobPlan::kNoMail) {
        use.place = Place::kMapped;
      } else if (MayOverwrite(job, plan, binding.slots[i].reuses_input)) {
        use.place = Place::kReused;
      }
    } else if (job.inputs[i].buffer != nullptr && !job.inputs[i].on_host()) {
      use.place = Place::kResident;
    } else if (use.read || use.stays) {
      use.mail = mailbox.Take(bytes);
      if (use.mail == JobPlan::kNoMail) {
        plan.large_uploads = true;
      } else if (plan.quick && !use.stays && bytes <= tuning.mapped_input_bytes &&
                 use.read_bytes <= 2 * tuning.mapped_input_bytes) {
        use.place = Place::kMapped;
      } else if (!use.stays && !use.reused && bytes != 0) {
        use.place = Place::kPacked;
        if (plan.packed.bytes == 0) plan.packed.mail = use.mail;
        plan.packed.bytes = use.mail + bytes - plan.packed.mail;
      }
    } else {
      use.place = Place::kNowhere;
    }
    if (use.place == Place::kOwn) plan.gpu_bytes = SaturatingAdd(plan.gpu_bytes, bytes);
  }
  plan.gpu_bytes = SaturatingAdd(plan.gpu_bytes, plan.packed.bytes);
  for (JobPlan::Range& range : plan.downloads) {
    const JobPlan::SlotUse& use = plan.slots[range.slot];
    // Copying a larger one out of the mailbox would take several times as long as the bus did.
    range.mail = JobPlan::kNoMail;
    if (use.place == Place::kMapped) {
      range.mail = use.mail + range.begin;
    } else if (range.bytes <= std::max(tuning.quick_mailbox_bytes, PinnedMemory::kSmallest)) {
      range.mail = mailbox.Take(range.bytes);
    }
    if (range.mail == JobPlan::kNoMail) plan.large_downloads = true;
  }
}

void LayOutWorkspace(const Binding& binding, JobPlan& plan) {
  constexpr size_t kAlignment = 256;
  size_t end = 0;
  const auto take = [&](size_t bytes) {
    const size_t padded = SaturatingAdd(SaturatingAdd(end, bytes), kAlignment - 1);
    return std::exchange(end, padded / kAlignment * kAlignment);
  };
  for (size_t i = 0; i < plan.slots.size(); ++i) {
    const JobPlan::SlotUse& use = plan.slots[i];
    if (use.place == Place::kReused) plan.slots[binding.slots[i].reuses_input].stays |= use.stays;
  }
  plan.packed_offset = take(plan.packed.bytes);
  for (size_t i = 0; i < plan.slots.size(); ++i) {
    JobPlan::SlotUse& use = plan.slots[i];
    if (use.place == Place::kOwn && !use.stays) use.offset = take(binding.slots[i].bytes);
  }
  plan.scratch_offset = take(plan.scratch_bytes);
  // A library's scratch memory is not known yet, and must come to have a fixed address too.
  plan.workspace_bytes = std::max<size_t>(end, plan.uses_libraries ? 1 : 0);
}

// A graph cannot be cancelled part way, so the limits keep one to about a tenth of a second.
bool IsRecordable(const Job& job, const Tuning& tuning, const JobPlan& plan) {
  const size_t steps = job.binding->steps.size();
  return !job.time_steps && tuning.recorded_launches != 0 && steps <= 2048 &&
         job.binding->work_bytes <= size_t{256} << 30 &&
         (plan.uses_libraries || steps >= tuning.graph_launches);
}

}  // namespace

bool WantsLibrary(const Step& step, const Tuning& tuning) {
  return step.work_bytes >= tuning.library_work_bytes && SuitsLibrary(step);
}

bool IsBrief(size_t launches, size_t work_bytes, size_t copied_bytes, const Tuning& tuning) {
  const double seconds = static_cast<double>(launches) * 1.5e-6 +
                         static_cast<double>(work_bytes) / 2000e9 +
                         static_cast<double>(copied_bytes) / 40e9;
  return 2 * seconds <= absl::ToDoubleSeconds(tuning.caller_spin);
}

JobPlan PlanJob(const Job& job, const Tuning& tuning) {
  JobPlan plan;
  FindUses(job, tuning, plan);
  FindDownloads(job, plan);
  plan.quick = job.binding->work_bytes <= tuning.quick_work_bytes &&
               job.binding->steps.size() <= kMostInlineCalls && !plan.uses_libraries;
  PlaceSlots(job, tuning, plan);
  if (plan.quick && (plan.large_uploads || plan.large_downloads)) {
    plan.quick = false;
    PlaceSlots(job, tuning, plan);
  }
  plan.brief = plan.quick;
  if (plan.quick) return plan;

  const Binding& binding = *job.binding;
  LayOutWorkspace(binding, plan);
  plan.recordable = IsRecordable(job, tuning, plan);
  size_t copied = plan.packed.bytes;
  for (int i = 0; i < binding.num_inputs; ++i) {
    if (plan.slots[i].place == Place::kOwn) copied += binding.slots[i].bytes;
  }
  for (const JobPlan::Range& range : plan.downloads) copied = SaturatingAdd(copied, range.bytes);
  plan.brief = IsBrief(binding.steps.size(), binding.work_bytes, copied, tuning);
  return plan;
}

}  // namespace tensord::cuda
