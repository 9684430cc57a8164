#include "kernels/ops/ops.h"

namespace tensord {

void AddControlOps(Registry& /*ops*/) {}

}  // namespace tensord
