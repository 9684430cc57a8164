#include "kernels/ops/ops.h"

namespace tensord {

void AddMatMulOps(Registry& /*ops*/) {}

}  // namespace tensord
