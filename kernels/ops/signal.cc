#include "kernels/ops/ops.h"

namespace tensord {

void AddSignalOps(Registry& /*ops*/) {}

}  // namespace tensord
