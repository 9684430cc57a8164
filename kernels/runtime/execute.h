// Runs a plan on one device, segment by segment.
#ifndef TENSORD_KERNELS_RUNTIME_EXECUTE_H_
#define TENSORD_KERNELS_RUNTIME_EXECUTE_H_

#include <memory>

#include "kernels/runtime/device.h"
#include "kernels/runtime/plan_cache.h"
#include "kernels/runtime/task.h"

namespace tensord {

// Indexed by a plan's values.
using Values = absl::InlinedVector<Tensor, 4>;

// A table of the plan's values that holds its constants.
Values NewValues(const Plan& plan);

// What a run carries while it executes. All of it outlives the execution.
struct ExecutionContext {
  PlanCache& plans;
  Device& device;
  bool on_host;  // Whether the device's memory is the host's.
  const Cancellation& cancellation;
  // Host memory is taken from here, and it grows, without waiting, if it falls short. Each new
  // host buffer that outlives a segment leaves with its part.
  Reservation& reservation;
  Timing& timing;
};

// The host memory that one segment's binding needs, beside its inputs.
size_t HostBytes(const Plan& plan, size_t segment, const Binding& binding, bool on_host);

// `values` holds the inputs, each on the host or on the device, and is left as it was but for
// writable buffers. `first` is the first segment's binding, or null. Outputs that the plan keeps
// stay on the device; the others are on the host.
Task<absl::StatusOr<Tensors>> Execute(const Plan& plan, Values& values,
                                      std::shared_ptr<const Binding> first,
                                      const ExecutionContext& context);

// A host copy of a tensor that is on a GPU, charged to `reservation`.
Task<absl::StatusOr<Tensor>> Fetch(const Tensor& tensor, Reservation& reservation);

}  // namespace tensord

#endif  // TENSORD_KERNELS_RUNTIME_EXECUTE_H_
