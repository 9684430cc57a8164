#include "kernels/ops/ops.h"

namespace tensord {

void AddConvolutionOps(Registry& /*ops*/) {}

}  // namespace tensord
