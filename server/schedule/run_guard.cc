#include "server/schedule/run_guard.h"

#include <algorithm>

namespace tensord {
namespace {

// The CPU does this much on the spot, and a GPU in microseconds.
constexpr size_t kTinyWork = size_t{640} << 10;

}  // namespace

RunGuard::~RunGuard() {
  if (entry_) scheduler_.workload().Leave(*entry_, /*done=*/false, absl::Now());
}

template <typename List>
size_t RunGuard::CostOfStored(const List& outputs) const {
  size_t cost = 0;
  for (size_t i = 0; i < std::min(spec_.store_as.size(), outputs.size()); ++i) {
    if (!spec_.store_as[i].empty()) cost = SaturatingAdd(cost, Usage::Cost(outputs[i].bytes()));
  }
  return cost;
}

absl::Status RunGuard::Accept(const Plan& plan, const Binding* first, const Target& target,
                              absl::Span<const std::string_view> changed, size_t sent_bytes) {
  const RunLimits& limits = scheduler_.limits();
  const Scheduler::Parts& parts = scheduler_.parts();
  const bool is_whole = first != nullptr && plan.segments.size() == 1;
  for (const std::string_view name : spec_.store_as) TD_RETURN_IF_ERROR(limits.CheckNewName(name));
  for (size_t i = 0; is_whole && i < first->outputs.size(); ++i) {
    TD_RETURN_IF_ERROR(limits.CheckRank(first->outputs[i].shape));
  }
  if (spec_.explain == RunSpec::Explain::kPlan) return absl::OkStatus();

  changed_ = changed;
  if (!changed.empty() && parts.admission.Restricts(caller_)) {
    change_.emplace(parts.admission, caller_).WillFree(parts.store.CostOf(caller_.scope, changed));
    if (is_whole) TD_RETURN_IF_ERROR(change_->CheckAdding(CostOfStored(first->outputs)));
  }
  if (target.gpu != nullptr && first != nullptr) {
    TD_RETURN_IF_ERROR(
        parts.admission.CheckQuota(caller_, std::max(sent_bytes, first->allocated_bytes)));
  }

  if (spec_.is_put || (is_whole && first->work_bytes <= kTinyWork)) return absl::OkStatus();
  work_ = {.client = caller_.client, .device = target.device};
  if (is_whole) work_->work_bytes = first->work_bytes;
  const absl::Time now = absl::Now();
  // A stream that runs requests side by side stops reading instead.
  if (spec_.line == nullptr) {
    TD_RETURN_IF_ERROR(scheduler_.workload().Check(*work_, now, caller_.deadline));
  }
  // The time of an upload is the client's, and says nothing of the server's speed.
  const auto is_chunked = [](const TensorHeader& input) {
    return input.source == TensorHeader::Source::kChunked;
  };
  if (std::ranges::none_of(spec_.inputs, is_chunked)) {
    entry_ = scheduler_.workload().Enter(*work_, now);
  }
  return absl::OkStatus();
}

void RunGuard::Begin() {
  if (!work_) return;
  if (!entry_) entry_ = scheduler_.workload().Enter(*work_, absl::Now());
  lap_.emplace(scheduler_.timer(), caller_);
}

absl::Status RunGuard::End(absl::Status status, const Tensors& outputs) {
  if (entry_) scheduler_.workload().Leave(*entry_, status.ok(), absl::Now());
  entry_.reset();
  if (lap_) status = lap_->Explain(status);
  lap_.reset();
  for (size_t i = 0; status.ok() && i < outputs.size(); ++i) {
    status = scheduler_.limits().CheckRank(outputs[i].shape);
  }
  return status;
}

absl::Status RunGuard::WillCommit(const Tensors& outputs) {
  if (!change_) return absl::OkStatus();
  change_->WillFree(scheduler_.parts().store.CostOf(caller_.scope, changed_));
  return change_->WillAdd(CostOfStored(outputs));
}

}  // namespace tensord
