#ifndef TENSORD_KERNELS_GRAPH_LOWER_MAP_STEP_H_
#define TENSORD_KERNELS_GRAPH_LOWER_MAP_STEP_H_

#include "kernels/graph/binding.h"
#include "kernels/graph/primitives/map.h"

namespace tensord {

// With its work_bytes, and the inputs that it may overwrite.
Step MapStep(Map map, Views inputs, const View& output);

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_LOWER_MAP_STEP_H_
