// The kernels that copy and convert, and those that read rows by ids and offsets.
#ifndef TENSORD_KERNELS_CPU_FIRST_KERNELS_H_
#define TENSORD_KERNELS_CPU_FIRST_KERNELS_H_

#include "kernels/cpu/kernels.h"
#include "kernels/graph/primitives/affine.h"
#include "kernels/graph/primitives/copy.h"
#include "kernels/graph/primitives/rows.h"

namespace tensord::cpu {

std::optional<Fault> Run(const Context& context, const Step& step, const Convert& op);
std::optional<Fault> Run(const Context& context, const Step& step, const Affine& op);
std::optional<Fault> Run(const Context& context, const Step& step, const GatherRows& op);
std::optional<Fault> Run(const Context& context, const Step& step, const GatherReduce& op);
std::optional<Fault> Run(const Context& context, const Step& step, const PadSegments& op);

void AddCopyKernels(KernelSet& kernels);

}  // namespace tensord::cpu

#endif  // TENSORD_KERNELS_CPU_FIRST_KERNELS_H_
