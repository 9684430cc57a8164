// The part of JobRun that finds memory for its slots and results.
#include <algorithm>

#include "kernels/cuda/job_run.h"
#include "kernels/tensor/error.h"
#include "kernels/tensor/host_memory.h"

namespace tensord::cuda {

using Place = JobPlan::Place;

// Takes the workspace and the pinned blocks that are at hand, since that is the only way to know
// that they are.
bool JobRun::SlowToSupply() {
  if (job_.stopped() || context_.gpu.lost()) return false;
  if (plan_.workspace_bytes != 0) {
    workspace_ = context_.memory.ReuseWorkspace(seat_->lane, plan_.workspace_bytes);
  }
  size_t allocations = 0;
  size_t bytes = workspace_ != nullptr ? 0 : plan_.gpu_bytes;
  size_t copies = plan_.downloads.size();
  for (int i = 0; i < std::ssize(plan_.slots); ++i) {
    const JobPlan::SlotUse& use = plan_.slots[i];
    if (use.place != Place::kOwn) continue;
    if (workspace_ == nullptr || use.offset == JobPlan::kApart) ++allocations;
    if (workspace_ != nullptr && use.offset == JobPlan::kApart) {
      bytes = SaturatingAdd(bytes, job_.binding->slots[i].bytes);
    }
    if (i >= job_.binding->num_inputs) continue;
    ++copies;
    if (use.mail == JobPlan::kNoMail && !IsPinned(*job_.inputs[i].buffer)) return true;
  }
  if (copies > 2 * kMostInlineCalls || allocations > 4 * kMostInlineCalls ||
      context_.memory.WouldGrow(bytes)) {
    return true;
  }
  for (size_t i = 0; i < downloads_.size(); ++i) {
    if (plan_.downloads[i].mail != JobPlan::kNoMail) continue;
    downloads_[i] = context_.pinned.Reuse(plan_.downloads[i].bytes);
    if (downloads_[i] == nullptr) return true;
  }
  return false;
}

void JobRun::Supply() {
  status_ = Stopped();
  if (!status_.ok()) return;
  if (workspace_ == nullptr && plan_.workspace_bytes != 0) {
    workspace_ = context_.memory.AllocateWorkspace(seat_->lane, plan_.workspace_bytes);
  }
  status_ = AllocateSlots();
  if (absl::IsResourceExhausted(status_) && workspace_ != nullptr) {
    // A workspace is larger than what it holds, so the job may fit without.
    std::ranges::fill(slots_, Memory());
    workspace_ = nullptr;
    status_ = AllocateSlots();
  }
  if (status_.ok()) status_ = AllocateResults();
  if (status_.ok() && plan_.recordable) FindRecording();
}

absl::StatusOr<JobRun::Memory> JobRun::Allocate(size_t offset, size_t bytes) {
  if (workspace_ != nullptr && offset != JobPlan::kApart) {
    return Memory{.data = workspace_->data() + offset};
  }
  TD_ASSIGN_OR_RETURN(BufferPtr buffer, context_.memory.Allocate(bytes));
  std::byte* data = buffer->data();
  return Memory{std::move(buffer), data};
}

absl::Status JobRun::AllocateSlots() {
  const Binding& binding = *job_.binding;
  if (plan_.packed.bytes != 0) {
    TD_ASSIGN_OR_RETURN(packed_, Allocate(plan_.packed_offset, plan_.packed.bytes));
  }
  for (size_t i = 0; i < slots_.size(); ++i) {
    Memory& slot = slots_[i];
    const JobPlan::SlotUse& use = plan_.slots[i];
    switch (use.place) {
      case Place::kNowhere: break;
      case Place::kResident: slot = {job_.inputs[i].buffer, job_.inputs[i].data()}; break;
      case Place::kOwn: {
        TD_ASSIGN_OR_RETURN(slot, Allocate(use.offset, binding.slots[i].bytes));
        break;
      }
      case Place::kPacked: slot.data = packed_.data + (use.mail - plan_.packed.mail); break;
      case Place::kReused: slot = slots_[binding.slots[i].reuses_input]; break;
      case Place::kMapped: slot.data = seat_->mailbox + use.mail; break;
    }
  }
  // A kernel that read another GPU's memory would lose this one.
  const auto foreign = [&](int slot) {
    return slots_[slot].buffer != nullptr && slots_[slot].buffer->device() != context_.device;
  };
  bool misplaced = false;
  for (int i = 0; i < binding.num_inputs; ++i) misplaced |= plan_.slots[i].read && foreign(i);
  for (const View& view : binding.outputs) misplaced |= foreign(view.slot);
  if (misplaced) return context_.gpu.Check(absl::InternalError("an input lies on another GPU"));

  scratch_bytes_ =
      workspace_ != nullptr ? workspace_->size() - plan_.scratch_offset : plan_.scratch_bytes;
  scratch_ = {};
  if (scratch_bytes_ != 0) {
    TD_ASSIGN_OR_RETURN(scratch_, Allocate(plan_.scratch_offset, scratch_bytes_));
  }
  return absl::OkStatus();
}

absl::Status JobRun::AllocateResults() {
  const Binding& binding = *job_.binding;
  for (size_t i = 0; i < downloads_.size(); ++i) {
    const JobPlan::Range& range = plan_.downloads[i];
    if (downloads_[i] == nullptr && range.mail == JobPlan::kNoMail) {
      downloads_[i] = context_.pinned.Allocate(range.bytes);
    }
    if (downloads_[i] == nullptr) {
      TD_ASSIGN_OR_RETURN(downloads_[i], AllocateHost(range.bytes));
    }
  }
  for (size_t i = 0; i < binding.outputs.size() && empty_ == nullptr; ++i) {
    if (job_.to_host[i] && binding.outputs[i].size() == 0) {
      TD_ASSIGN_OR_RETURN(empty_, AllocateHost(0));
    }
  }
  return absl::OkStatus();
}

}  // namespace tensord::cuda
