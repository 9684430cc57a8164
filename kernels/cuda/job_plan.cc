#include "kernels/cuda/job_plan.h"

#include <algorithm>

#include "kernels/cuda/launch.h"
#include "kernels/cuda/libraries/library_step.h"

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
    range.mail = use.place == Place::kMapped ? use.mail + range.begin : mailbox.Take(range.bytes);
    if (range.mail == JobPlan::kNoMail) plan.large_downloads = true;
  }
}

}  // namespace

bool WantsLibrary(const Step& step, const Tuning& tuning) {
  return step.work_bytes >= tuning.library_work_bytes && SuitsLibrary(step);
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
  return plan;
}

}  // namespace tensord::cuda
