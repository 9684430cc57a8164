// if, loop and scan: nodes that run plans of their own.
#ifndef TENSORD_KERNELS_RUNTIME_CONTROL_H_
#define TENSORD_KERNELS_RUNTIME_CONTROL_H_

#include "kernels/runtime/execute.h"

namespace tensord {

class Execution;

// Whether the bodies' inputs and outputs fit the node's.
absl::Status CheckControl(const PlanNode& node);

// Of a node that has passed CheckControl.
size_t CountResults(const PlanNode& node);

// Reads the node's operands from `values`, and writes its results there.
Task<absl::Status> RunControl(Execution& execution, const Plan& plan, const PlanNode& node,
                              Values& values);

}  // namespace tensord

#endif  // TENSORD_KERNELS_RUNTIME_CONTROL_H_
