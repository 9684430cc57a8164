#ifndef TENSORD_KERNELS_CPU_CHANNELS_LAST_KERNELS_H_
#define TENSORD_KERNELS_CPU_CHANNELS_LAST_KERNELS_H_

#include "kernels/cpu/kernels.h"

namespace tensord::cpu {

void AddChannelsLastKernels(KernelSet& kernels);

}  // namespace tensord::cpu

#endif  // TENSORD_KERNELS_CPU_CHANNELS_LAST_KERNELS_H_
