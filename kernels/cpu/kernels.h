// One kernel for each primitive. A kernel checks index operands, cuts the work into pieces that
// depend only on the operands and the tuning, and hands each piece to a loop of loops.h.
#ifndef TENSORD_KERNELS_CPU_KERNELS_H_
#define TENSORD_KERNELS_CPU_KERNELS_H_

#include <optional>

#include "absl/status/status.h"
#include "kernels/cpu/context.h"
#include "kernels/graph/binding.h"

namespace tensord::cpu {

// Runs the steps in order. Returns OK, DescribeFault's status or the cancellation's.
absl::Status RunSteps(const Context& context, const Binding& binding);

// A fault's `step` is left unset.
std::optional<Fault> Run(const Context& context, const Step& step, const StridedCopy& op);
std::optional<Fault> Run(const Context& context, const Step& step, const Convert& op);
std::optional<Fault> Run(const Context& context, const Step& step, const Affine& op);
std::optional<Fault> Run(const Context& context, const Step& step, const GatherRows& op);
std::optional<Fault> Run(const Context& context, const Step& step, const GatherReduce& op);
std::optional<Fault> Run(const Context& context, const Step& step, const PadSegments& op);

}  // namespace tensord::cpu

#endif  // TENSORD_KERNELS_CPU_KERNELS_H_
