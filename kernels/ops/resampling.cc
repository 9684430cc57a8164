#include "kernels/ops/ops.h"

namespace tensord {

void AddResamplingOps(Registry& /*ops*/) {}

}  // namespace tensord
