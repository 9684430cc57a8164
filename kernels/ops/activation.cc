#include "kernels/ops/ops.h"

namespace tensord {

void AddActivationOps(Registry& /*ops*/) {}

}  // namespace tensord
