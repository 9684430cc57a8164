// A C interface through which kernels.py launches one step on PyTorch's tensors and stream.
#include <cuda_runtime_api.h>

#include <cstdint>
#include <cstdlib>
#include <vector>

#include "kernels/cuda/launch.h"
#include "kernels/graph/primitives/affine.h"
#include "kernels/graph/primitives/copy.h"
#include "kernels/graph/primitives/rows.h"

// What Span::subspan needs of Abseil's libraries, which are not linked.
void absl::ThrowStdOutOfRange(const char* /*what*/) { std::abort(); }

namespace tensord {

// kernels.py mirrors these two.
struct BenchOperand {
  std::byte* data;
  int64_t dtype;
  int64_t rank;
  int64_t shape[2];
  int64_t strides[2];
};

struct BenchRequest {
  int64_t primitive;  // Its place in MakePrimitive.
  double scale;
  int64_t reduction;
  int64_t num_inputs;
  int64_t num_outputs;
  const BenchOperand* operands;  // Inputs, then outputs.
};

struct BenchStep {
  Step step;
  std::vector<const std::byte*> inputs;
  std::vector<std::byte*> outputs;
};

namespace {

Primitive MakePrimitive(const BenchRequest& request) {
  const Primitive all[] = {StridedCopy{},
                           Convert{},
                           Affine{.scale = request.scale},
                           GatherRows{},
                           GatherReduce{.reduction = static_cast<Reduction>(request.reduction),
                                        .has_offsets = true,
                                        .has_weights = request.num_inputs > 3},
                           PadSegments{}};
  return all[request.primitive];
}

}  // namespace

#define TENSORD_EXPORT extern "C" __attribute__((visibility("default")))

TENSORD_EXPORT BenchStep* TensordBenchCreate(const BenchRequest* request) {
  auto* bench = new BenchStep{.step = {MakePrimitive(*request)}};
  for (int64_t i = 0; i < request->num_inputs + request->num_outputs; ++i) {
    const BenchOperand& operand = request->operands[i];
    const View view = {.dtype = static_cast<DType>(operand.dtype),
                       .shape = Shape(operand.shape, operand.shape + operand.rank),
                       .strides = Shape(operand.strides, operand.strides + operand.rank)};
    if (i < request->num_inputs) {
      bench->step.inputs.push_back(view);
      bench->inputs.push_back(operand.data);
    } else {
      bench->step.outputs.push_back(view);
      bench->outputs.push_back(operand.data);
    }
  }
  return bench;
}

TENSORD_EXPORT void TensordBenchDestroy(BenchStep* bench) { delete bench; }

TENSORD_EXPORT size_t TensordBenchScratchBytes(const BenchStep* bench) {
  return cuda::ScratchBytes(bench->step);
}

// `fault` is two words of GPU memory: the key and the flag. Returns null, or what went wrong.
TENSORD_EXPORT const char* TensordBenchLaunch(const BenchStep* bench, std::byte* scratch,
                                              uint64_t* fault, int multiprocessors,
                                              cudaStream_t stream) {
  const cuda::StepContext context = {.inputs = bench->inputs,
                                     .outputs = bench->outputs,
                                     .scratch = scratch,
                                     .fault = {fault, reinterpret_cast<uint32_t*>(fault + 1)},
                                     .multiprocessors = multiprocessors};
  cudaError_t error = cudaSuccess;
  cuda::ForEachLaunch(bench->step, context, [&](const cuda::KernelLaunch& launch) {
    void* arguments[] = {const_cast<void*>(launch.parameters)};
    if (error != cudaSuccess) return;
    error = cudaLaunchKernel(launch.function, dim3(launch.grid_x, launch.grid_y),
                             dim3(launch.block), arguments, 0, stream);
  });
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}

}  // namespace tensord
