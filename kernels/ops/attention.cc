#include "kernels/ops/ops.h"

namespace tensord {

void AddAttentionOps(Registry& /*ops*/) {}

}  // namespace tensord
