#include "kernels/ops/ops.h"

namespace tensord {

void AddRecurrentOps(Registry& /*ops*/) {}

}  // namespace tensord
