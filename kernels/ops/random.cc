#include "kernels/ops/ops.h"

namespace tensord {

void AddRandomOps(Registry& /*ops*/) {}

}  // namespace tensord
