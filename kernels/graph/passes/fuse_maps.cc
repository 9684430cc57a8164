#include "kernels/graph/passes/passes.h"

namespace tensord {

void FuseMaps(Binding& /*binding*/) {}

}  // namespace tensord
