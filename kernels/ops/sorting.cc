#include "kernels/ops/ops.h"

namespace tensord {

void AddSortingOps(Registry& /*ops*/) {}

}  // namespace tensord
