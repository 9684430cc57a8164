// The kernels that copy and convert.
#ifndef TENSORD_KERNELS_CPU_FIRST_KERNELS_H_
#define TENSORD_KERNELS_CPU_FIRST_KERNELS_H_

#include "kernels/cpu/kernels.h"
#include "kernels/graph/primitives/affine.h"
#include "kernels/graph/primitives/copy.h"

namespace tensord::cpu {

std::optional<Fault> Run(const Context& context, const Step& step, const Convert& op);
std::optional<Fault> Run(const Context& context, const Step& step, const Affine& op);

void AddCopyKernels(KernelSet& kernels);

}  // namespace tensord::cpu

#endif  // TENSORD_KERNELS_CPU_FIRST_KERNELS_H_
