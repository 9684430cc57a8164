// Runs a plan on one device, segment by segment.
#ifndef TENSORD_KERNELS_RUNTIME_EXECUTE_H_
#define TENSORD_KERNELS_RUNTIME_EXECUTE_H_

#include <functional>
#include <memory>

#include "kernels/runtime/device.h"
#include "kernels/runtime/explanation.h"
#include "kernels/runtime/plan_cache.h"
#include "kernels/runtime/task.h"

namespace tensord {

// Indexed by a plan's values.
using Values = absl::InlinedVector<Tensor, 4>;

// A table of the plan's values that holds those of its constants that are inputs of a segment.
Values NewValues(const Plan& plan);

// What a run carries while it executes. All of it outlives the execution.
struct ExecutionContext {
  PlanCache& plans;
  Device& device;
  bool on_host;  // Whether the device's memory is the host's; if not, it is an Accelerator.
  const Cancellation& cancellation;
  // Host memory is taken from here, and it grows, without waiting, if it falls short. Each new
  // host buffer that outlives a segment leaves with its part.
  Reservation& reservation;
  Timing& timing;
  // Where loops and long bindings run; if null, on whichever thread they find themselves.
  Workers* workers = nullptr;
  // If not null, gets each binding that ran, and the times of its steps.
  Explanation* explanation = nullptr;
  // If set, is shown the binding of the outermost plan's last segment, and returns the one to run
  // instead. That has the same inputs. Any further outputs stay on the device, and are returned
  // too.
  std::function<std::shared_ptr<const Binding>(std::shared_ptr<const Binding>)> rewrite_last;
  // As in Job, for a plan of one segment.
  absl::Span<const BufferPtr> output_memory;
};

// The host memory that one segment's binding needs for its results, beside its inputs and the
// device's HostScratchBytes.
size_t HostBytes(const Plan& plan, size_t segment, const Binding& binding, bool on_host);

// `values` holds the inputs, each on the host or on the device, and they are left as they were but
// for writable buffers. `first` is the first segment's binding, or null. Outputs that the plan
// keeps stay on the device; the others are on the host.
Task<absl::StatusOr<Tensors>> Execute(const Plan& plan, Values& values,
                                      std::shared_ptr<const Binding> first,
                                      const ExecutionContext& context);

// Whether ExecuteAtOnce may stand in for Execute: the plan is that one binding, and a short one.
bool CanExecuteAtOnce(const Plan& plan, const Values& values, const Binding& first,
                      const ExecutionContext& context);
// Spares a tiny run the coroutines, which would cost it more than its kernels.
absl::Status ExecuteAtOnce(const Plan& plan, const Values& values,
                           std::shared_ptr<const Binding> first, const ExecutionContext& context,
                           Tensors& outputs);

// Binds what can be bound without running anything, and says what is left.
Task<absl::StatusOr<Explanation>> ExplainPlan(const Plan& plan, Values values,
                                              const ExecutionContext& context);

// A host copy of a tensor that is on a GPU, charged to `reservation`.
Task<absl::StatusOr<Tensor>> Fetch(const Tensor& tensor, Reservation& reservation);

}  // namespace tensord

#endif  // TENSORD_KERNELS_RUNTIME_EXECUTE_H_
