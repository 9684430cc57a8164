#include "kernels/graph/passes/passes.h"

namespace tensord {

void FuseGatherReduce(Binding& /*binding*/) {}

}  // namespace tensord
