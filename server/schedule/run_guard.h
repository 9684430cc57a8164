#ifndef TENSORD_SERVER_SCHEDULE_RUN_GUARD_H_
#define TENSORD_SERVER_SCHEDULE_RUN_GUARD_H_

#include <optional>

#include "server/schedule/scheduler.h"

namespace tensord {

// Holds one run to the limits on rank, names, backlog, time and quota. The methods are listed in
// the order of their use. A tiny run that stores nothing takes no lock and reads no clock here. All
// arguments outlive it.
class RunGuard {
 public:
  RunGuard(Scheduler& scheduler, const RunSpec& spec, const Caller& caller)
      : scheduler_(scheduler), spec_(spec), caller_(caller) {}
  RunGuard(const RunGuard&) = delete;
  RunGuard& operator=(const RunGuard&) = delete;
  ~RunGuard();

  // Before the run takes memory. `first` is its first binding, if that is known, and `changed` the
  // names that it stores or releases.
  absl::Status Accept(const Plan& plan, const Binding* first, const Target& target,
                      absl::Span<const std::string_view> changed, size_t sent_bytes);

  // The inputs have come, and the run's time begins.
  void Begin();
  const Cancellation& cancellation() const {
    return lap_ ? lap_->cancellation() : caller_.cancellation;
  }
  // Ends that time, and returns the run's status.
  absl::Status End(absl::Status status, const Tensors& outputs);

  // With the turn of the names, keeps room in the quota for the outputs that are stored.
  absl::Status WillCommit(const Tensors& outputs);

 private:
  template <typename List>
  size_t CostOfStored(const List& outputs) const;

  Scheduler& scheduler_;
  const RunSpec& spec_;
  const Caller& caller_;
  absl::Span<const std::string_view> changed_;
  std::optional<Workload::Run> work_;  // Unless the run is tiny.
  std::optional<Workload::Entry> entry_;
  std::optional<RunTimer::Lap> lap_;
  std::optional<Admission::Change> change_;
};

}  // namespace tensord

#endif  // TENSORD_SERVER_SCHEDULE_RUN_GUARD_H_
