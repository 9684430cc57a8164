#include "kernels/graph/passes/passes.h"

namespace tensord {

void FuseEpilogues(Binding& /*binding*/) {}

}  // namespace tensord
