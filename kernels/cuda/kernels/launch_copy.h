#ifndef TENSORD_KERNELS_CUDA_KERNELS_LAUNCH_COPY_H_
#define TENSORD_KERNELS_CUDA_KERNELS_LAUNCH_COPY_H_

#include "kernels/cuda/kernels/launcher.h"
#include "kernels/graph/primitives/copy.h"
#include "kernels/graph/primitives/movement.h"

namespace tensord::cuda {

void LaunchStridedCopy(const StridedCopy& op, const Launcher& launcher);
void LaunchJoin(const Join& op, const Launcher& launcher);

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_KERNELS_LAUNCH_COPY_H_
