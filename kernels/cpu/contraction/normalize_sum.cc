// The step between two products of a program that was rewritten for a GPU.
#include "kernels/graph/primitives/normalize_sum.h"

#include "kernels/cpu/contraction/blocks.h"
#include "kernels/cpu/contraction/gpu_steps.h"
#include "kernels/cpu/reduction/line_loops.h"

namespace tensord::cpu {
namespace {

void RunNormalizeSum(const Context& context, const Step& step, const NormalizeSum& op) {
  const auto floats = [&](const View& x) { return reinterpret_cast<float*>(context.data(x)); };
  const View& x = step.inputs[0];
  const int64_t length = x.shape[1];
  auto* spare = reinterpret_cast<float*>(context.scratch);
  float* y = op.gives_wide ? floats(step.outputs[1]) : spare;
  float* sum = op.gives_sum ? floats(step.outputs.back()) : y;
  const NormalizeOperands<float> operands = {
      .op = op.rows,
      .x = sum,
      .scale = floats(step.inputs[NormalizeSum::kScale]),
      .bias = step.inputs.size() > NormalizeSum::kBias ? floats(step.inputs.back()) : nullptr,
      .y = y,
      .length = length,
      .channels = length};
  const int64_t grain = context.ItemsPerPiece(length * sizeof(float));
  context.ForEachRange(x.shape[0], grain, [&](int64_t begin, int64_t end) {
    const int64_t first = begin * length;
    const int64_t count = (end - begin) * length;
    BestBlockLoops().widen(x.dtype, context.data(x) + first * sizeof(Float16), count, sum + first);
    Finish(Block<float>{sum + first, 0, 1, count}, 1, {floats(step.inputs[1]) + first, 0, 1},
           Epilogue::kNone);
    BestLineLoops<float>().normalize(operands, begin, end);
    BestBlockLoops().narrow(x.dtype, y + first, count,
                            context.data(step.outputs[0]) + first * sizeof(Float16));
  });
}

size_t NormalizeSumScratch(const Step& step, const NormalizeSum& op, int /*threads*/) {
  return op.gives_wide ? 0 : step.inputs[1].bytes();
}

}  // namespace

void AddNormalizeSumKernel(KernelSet& kernels) {
  kernels.Add<NormalizeSum, RunNormalizeSum, NormalizeSumScratch>(NormalizeSum::kTypes);
}

}  // namespace tensord::cpu
