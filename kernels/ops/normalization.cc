#include "kernels/ops/ops.h"

namespace tensord {

void AddNormalizationOps(Registry& /*ops*/) {}

}  // namespace tensord
