#ifndef TENSORD_KERNELS_RUNTIME_SEGMENTS_H_
#define TENSORD_KERNELS_RUNTIME_SEGMENTS_H_

#include <vector>

#include "kernels/runtime/plan.h"

namespace tensord {

// The nodes that `outputs` or the open node need, in an order in which they can run. Fails if the
// graph has a cycle.
absl::StatusOr<std::vector<int>> OrderLiveNodes(const Plan& plan, const std::vector<int>& outputs);

// Fills `plan.segments` with the nodes of `order`, in as few segments as they allow.
void CutIntoSegments(Plan& plan, const std::vector<int>& order, const std::vector<int>& outputs);

}  // namespace tensord

#endif  // TENSORD_KERNELS_RUNTIME_SEGMENTS_H_
