#ifndef TENSORD_KERNELS_CPU_MAP_KERNEL_H_
#define TENSORD_KERNELS_CPU_MAP_KERNEL_H_

#include "kernels/cpu/context.h"
#include "kernels/graph/binding.h"
#include "kernels/graph/primitives/map.h"

namespace tensord::cpu {

void RunMap(const Context& context, const Step& step, const Map& op);

}  // namespace tensord::cpu

#endif  // TENSORD_KERNELS_CPU_MAP_KERNEL_H_
