#include "kernels/ops/ops.h"

namespace tensord {

void AddReductionOps(Registry& /*ops*/) {}

}  // namespace tensord
