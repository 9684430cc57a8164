#include "kernels/ops/ops.h"

namespace tensord {

void AddLossOps(Registry& /*ops*/) {}

}  // namespace tensord
