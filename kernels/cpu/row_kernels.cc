#include "kernels/cpu/rows/row_kernels.h"

#include "kernels/cpu/kernels.h"

namespace tensord::cpu {

void AddRowKernels(KernelSet& kernels) {
  kernels.Add<GatherRows, RunGatherRows>(kAnyType);
  kernels.Add<GatherReduce, RunGatherReduce>(kNumericTypes);
  kernels.Add<PadSegments, RunPadSegments>(kAnyType);
  kernels.Add<SegmentReduce, RunSegmentReduce>(kNumericTypes);
  kernels.Add<SegmentSoftmax, RunSegmentSoftmax>({DType::kFloat32});
  kernels.Add<MoveSegments, RunMoveSegments>(kAnyType);
  kernels.Add<QuantizeRows, RunQuantizeRows>({DType::kFloat32});
  kernels.Add<Nearest, RunNearest, NearestScratch>(kFloatTypes);
}

}  // namespace tensord::cpu
