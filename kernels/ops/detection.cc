#include "kernels/ops/ops.h"

namespace tensord {

void AddDetectionOps(Registry& /*ops*/) {}

}  // namespace tensord
