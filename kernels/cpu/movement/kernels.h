// The kernels of the primitives that only move elements.
#ifndef TENSORD_KERNELS_CPU_MOVEMENT_KERNELS_H_
#define TENSORD_KERNELS_CPU_MOVEMENT_KERNELS_H_

#include "kernels/cpu/context.h"
#include "kernels/graph/binding.h"
#include "kernels/graph/primitives/copy.h"
#include "kernels/graph/primitives/movement.h"

namespace tensord::cpu {

void RunStridedCopy(const Context& context, const Step& step, const StridedCopy& op);
void RunJoin(const Context& context, const Step& step, const Join& op);
void RunGather(const Context& context, const Step& step, const Gather& op);
void RunScatter(const Context& context, const Step& step, const Scatter& op);

}  // namespace tensord::cpu

#endif  // TENSORD_KERNELS_CPU_MOVEMENT_KERNELS_H_
