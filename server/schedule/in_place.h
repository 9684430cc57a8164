#ifndef TENSORD_SERVER_SCHEDULE_IN_PLACE_H_
#define TENSORD_SERVER_SCHEDULE_IN_PLACE_H_

#include <memory>

#include "kernels/runtime/execute.h"
#include "server/schedule/run_inputs.h"
#include "server/schedule/split_writes.h"
#include "server/schedule/watcher.h"

namespace tensord {

// Writes the scatters that a run stores over their own inputs into those very tensors. The run
// first does everything else that can fail, its reply too, with the scatters left out. The methods
// are listed in the order of their use. All arguments outlive it.
class InPlaceUpdate {
 public:
  InPlaceUpdate(const Scheduler::Parts& parts, Watcher& watcher, const RunSpec& spec,
                const Scope& scope)
      : parts_(parts), watcher_(watcher), spec_(spec), scope_(scope) {}

  // Looks for such scatters in a binding of the plan's last segment. Returns whether there are any.
  bool Find(const Plan& plan, const Binding& last, const RunInputs& inputs);
  // They can be written only where their tables are: on this GPU, or if null on the host.
  Accelerator* home() const { return home_; }
  void Abandon() { split_ = nullptr; }
  bool found() const { return split_ != nullptr; }
  // What to run instead of that binding.
  const std::shared_ptr<const Binding>& before() const { return split_->before; }

  // Removes the scatters' operands from the outputs of `before`, and keeps them.
  void TakeOperands(Tensors& outputs);

  // Runs the scatters and commits `writes`, or fails and changes nothing. `writes` has an entry for
  // each name in store_as, and holds the run's only references to the tables.
  Task<absl::Status> WriteAndCommit(absl::Span<Store::Write> writes,
                                    const ExecutionContext& context);

 private:
  Store::Write& WriteOf(int output) const;
  Task<absl::Status> Apply(const ExecutionContext& context);
  Task<absl::Status> LogAndApply(const ExecutionContext& context);
  // False if the tables stay shared for `patience`.
  Task<absl::StatusOr<bool>> Overwrite(absl::Duration patience, const ExecutionContext& context);
  Task<absl::Status> Copy(const ExecutionContext& context);
  Task<absl::Status> Scatter(std::shared_ptr<const Binding> binding,
                             const ExecutionContext& context);

  const Scheduler::Parts& parts_;
  Watcher& watcher_;
  const RunSpec& spec_;
  const Scope& scope_;

  std::shared_ptr<const SplitWrites> split_;
  Accelerator* home_ = nullptr;
  bool durable_ = false;  // Whether the tables are, and so the scatters go to their logs.
  Tensors operands_;
  absl::Span<Store::Write> writes_;
};

}  // namespace tensord

#endif  // TENSORD_SERVER_SCHEDULE_IN_PLACE_H_
