#ifndef TENSORD_KERNELS_GRAPH_MEMORY_PLAN_H_
#define TENSORD_KERNELS_GRAPH_MEMORY_PLAN_H_

#include "kernels/graph/binding.h"

namespace tensord {

// Takes a binding that has a slot for each value, and lets values whose lives do not overlap share
// one. Element-wise steps work in place where they can. An output's slot is never larger than the
// value that it was made for. Sets `allocated_bytes`.
void PlanMemory(Binding& binding);

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_MEMORY_PLAN_H_
