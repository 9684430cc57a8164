#include "kernels/ops/ops.h"

namespace tensord {

void AddIndexingOps(Registry& /*ops*/) {}

}  // namespace tensord
