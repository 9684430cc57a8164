#ifndef TENSORD_KERNELS_CPU_REDUCTION_SORT_H_
#define TENSORD_KERNELS_CPU_REDUCTION_SORT_H_

#include "kernels/cpu/context.h"
#include "kernels/graph/binding.h"
#include "kernels/graph/primitives/reduction.h"

namespace tensord::cpu {

void RunSort(const Context& context, const Step& step, const SortRows& op);
size_t SortScratch(const Step& step, const SortRows& op, int threads);

}  // namespace tensord::cpu

#endif  // TENSORD_KERNELS_CPU_REDUCTION_SORT_H_
