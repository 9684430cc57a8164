#ifndef TENSORD_KERNELS_RUNTIME_SEGMENTS_H_
#define TENSORD_KERNELS_RUNTIME_SEGMENTS_H_

#include <vector>

#include "kernels/runtime/plan.h"

namespace tensord {

// Sets `plan.segments` from its nodes, leaving out those that neither `outputs` nor the open node
// need. Fails on a cycle. Takes time in proportion to the size of the graph.
absl::Status CutIntoSegments(Plan& plan, const std::vector<int>& outputs);

}  // namespace tensord

#endif  // TENSORD_KERNELS_RUNTIME_SEGMENTS_H_
