// The kernels of the primitives that only move elements.
#ifndef TENSORD_KERNELS_CPU_MOVEMENT_KERNELS_H_
#define TENSORD_KERNELS_CPU_MOVEMENT_KERNELS_H_

#include <optional>

#include "kernels/cpu/context.h"
#include "kernels/graph/binding.h"
#include "kernels/graph/primitives/copy.h"
#include "kernels/graph/primitives/movement.h"

namespace tensord::cpu {

void RunStridedCopy(const Context& context, const Step& step, const StridedCopy& op);
void RunJoin(const Context& context, const Step& step, const Join& op);
void RunScatter(const Context& context, const Step& step, const Scatter& op);

// Faults at an index outside the axis, without saying which.
std::optional<Fault> RunGather(const Context& context, const Step& step, const Gather& op);
// Whether these are a CheckRange and a Gather that faults exactly if the check would.
bool GatherRepeatsCheck(const Step& check, const Step& gather);

// Runs a Join of a tensor with short rows and margins of one constant, and declines any other.
bool TryPadRows(const Context& context, const Step& step, const Join& op);

}  // namespace tensord::cpu

#endif  // TENSORD_KERNELS_CPU_MOVEMENT_KERNELS_H_
