// A C interface through which kernels.py launches one step on PyTorch's tensors and stream.
#include <cuda_runtime_api.h>

#include <cstdint>
#include <cstdlib>
#include <string_view>
#include <vector>

#include "kernels/cuda/launch.h"
#include "kernels/graph/primitives/affine.h"
#include "kernels/graph/primitives/copy.h"
#include "kernels/graph/primitives/movement.h"
#include "kernels/graph/primitives/nearest.h"
#include "kernels/graph/primitives/pooling.h"
#include "kernels/graph/primitives/ragged.h"
#include "kernels/graph/primitives/reduction.h"
#include "kernels/graph/primitives/resampling.h"
#include "kernels/graph/primitives/rows.h"

// What Span::subspan needs of Abseil's libraries, which are not linked.
void absl::ThrowStdOutOfRange(const char* /*what*/) { std::abort(); }

namespace tensord {

// kernels_timing.py mirrors these two.
struct BenchOperand {
  std::byte* data;
  int64_t dtype;
  int64_t rank;
  int64_t shape[4];
  int64_t strides[4];
};

struct BenchRequest {
  const char* primitive;
  double options[4];  // MakePrimitive gives them their meaning.
  int64_t place;      // In the binding.
  int64_t num_inputs;
  int64_t num_outputs;
  const BenchOperand* operands;  // Inputs, then outputs.
};

struct BenchStep {
  Step step;
  int place;
  std::vector<const std::byte*> inputs;
  std::vector<std::byte*> outputs;
};

namespace {

// Side by side along the last axis.
Join Concatenation(const BenchRequest& request) {
  Join join;
  int64_t corner = 0;
  for (const BenchOperand& x : absl::MakeSpan(request.operands, request.num_inputs)) {
    join.boxes.push_back({.corner = corner});
    corner += x.shape[x.rank - 1];
  }
  return join;
}

Primitive MakePrimitive(const BenchRequest& request) {
  const std::string_view name = request.primitive;
  const auto option = [&](int i) { return static_cast<int64_t>(request.options[i]); };
  const int64_t* x = request.operands[0].shape;
  const int64_t* y = request.operands[request.num_inputs].shape;
  if (name == "copy") return StridedCopy{};
  if (name == "join") return Concatenation(request);
  if (name == "convert") return Convert{};
  if (name == "affine") return Affine{.scale = request.options[0]};
  if (name == "gather_rows") return GatherRows{};
  if (name == "gather_reduce") {
    return GatherReduce{.reduction = static_cast<Reduction>(option(0)),
                        .has_offsets = true,
                        .has_weights = request.num_inputs > 3};
  }
  if (name == "pad_segments") return PadSegments{};
  if (name == "segment_reduce") return SegmentReduce{static_cast<Reduction>(option(0))};
  if (name == "check_range") return CheckRange{.lowest = -option(0), .highest = option(0) - 1};
  if (name == "gather") return Gather{};
  if (name == "scatter") return Scatter{static_cast<Combine>(option(0))};
  if (name == "reduce") return ReduceAxis{.op = static_cast<FoldOp>(option(0))};
  if (name == "arg_reduce") return ArgReduceAxis{};
  if (name == "scan") return ScanAxis{};
  if (name == "softmax") return SoftmaxAxis{.log = option(0) != 0};
  if (name == "normalize") return NormalizeRows{static_cast<Norm>(option(0)), request.options[1]};
  if (name == "sort") return SortRows{.descending = option(0) != 0};
  if (name == "nearest") return Nearest{static_cast<Metric>(option(0))};
  if (name == "pool") {
    const auto slide = [&](int axis) {
      return Slide{x[axis], y[axis], option(1), option(2), 1, option(3)};
    };
    return PoolWindows{static_cast<Pooling>(option(0)), x[0], slide(1), slide(2)};
  }
  if (name == "resize_taps") {
    return ResizeTaps{.filter = static_cast<Filter>(y[0]),
                      .size = option(0),
                      .count = y[1],
                      .taps = y[0],
                      .shift = 0.5,
                      .numerator = request.options[0],
                      .denominator = static_cast<double>(y[1]),
                      .origin = -0.5};
  }
  if (name == "resample") return Resample{x[0], {x[1], y[1], option(0)}, {x[2], y[2], option(0)}};
  std::abort();
}

}  // namespace

#define TENSORD_EXPORT extern "C" __attribute__((visibility("default")))

TENSORD_EXPORT BenchStep* TensordBenchCreate(const BenchRequest* request) {
  auto* bench =
      new BenchStep{.step = {MakePrimitive(*request)}, .place = static_cast<int>(request->place)};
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
  const cuda::StepContext context = {.step = bench->place,
                                     .inputs = bench->inputs,
                                     .outputs = bench->outputs,
                                     .scratch = scratch,
                                     .fault = {fault, reinterpret_cast<uint32_t*>(fault + 1)},
                                     .multiprocessors = multiprocessors};
  cudaError_t error = cudaSuccess;
  cuda::ForEachLaunch(bench->step, context, [&](const cuda::KernelLaunch& launch) {
    void* arguments[] = {const_cast<void*>(launch.parameters)};
    if (error != cudaSuccess) return;
    // As the server launches them.
    static const bool kEarly = [&] {
      cudaFuncAttributes attributes = {};
      return cudaFuncGetAttributes(&attributes, launch.function) == cudaSuccess &&
             attributes.ptxVersion >= 90;
    }();
    cudaLaunchAttribute early = {.id = cudaLaunchAttributeProgrammaticStreamSerialization};
    early.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t config = {.gridDim = dim3(launch.grid_x, launch.grid_y),
                                       .blockDim = dim3(launch.block),
                                       .stream = stream,
                                       .attrs = &early,
                                       .numAttrs = kEarly ? 1U : 0U};
    error = cudaLaunchKernelExC(&config, launch.function, arguments);
  });
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}

}  // namespace tensord
