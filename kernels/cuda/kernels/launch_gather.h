// The primitives that take ids, and the one that shares their kernels.
#ifndef TENSORD_KERNELS_CUDA_KERNELS_LAUNCH_GATHER_H_
#define TENSORD_KERNELS_CUDA_KERNELS_LAUNCH_GATHER_H_

#include "kernels/cuda/kernels/launcher.h"
#include "kernels/graph/primitives/ragged.h"
#include "kernels/graph/primitives/rows.h"

namespace tensord::cuda {

inline Indices IndexInput(const Launcher& launcher, int input) {
  const View& view = launcher.step.inputs[input];
  return {launcher.context.inputs[input], view.size(), SizeOf(view.dtype) == 8};
}

void LaunchGatherRows(const GatherRows& op, const Launcher& launcher);
void LaunchPadSegments(const PadSegments& op, const Launcher& launcher);

void LaunchGatherReduce(const GatherReduce& op, const Launcher& launcher);
size_t GatherReduceScratch(const GatherReduce& op, const Step& step);

void LaunchSegmentReduce(const SegmentReduce& op, const Launcher& launcher);
size_t SegmentReduceScratch(const SegmentReduce& op, const Step& step);

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_KERNELS_LAUNCH_GATHER_H_
