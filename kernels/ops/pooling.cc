#include "kernels/ops/ops.h"

namespace tensord {

void AddPoolingOps(Registry& /*ops*/) {}

}  // namespace tensord
