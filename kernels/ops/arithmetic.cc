#include "kernels/ops/ops.h"

namespace tensord {

void AddArithmeticOps(Registry& /*ops*/) {}

}  // namespace tensord
