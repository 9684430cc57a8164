#include "kernels/ops/ops.h"

namespace tensord {

void AddQuantizationOps(Registry& /*ops*/) {}

}  // namespace tensord
