#include "kernels/ops/ops.h"

namespace tensord {

void AddCreationOps(Registry& /*ops*/) {}

}  // namespace tensord
