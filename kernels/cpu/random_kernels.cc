#include <algorithm>

#include "kernels/cpu/kernels.h"
#include "kernels/graph/primitives/random.h"

namespace tensord::cpu {
namespace {

// What making one block of numbers costs, as bytes moved.
constexpr int64_t kBlockCost = 128;

template <typename T>
void Fill(const Context& context, const View& y, const Random& shared) {
  constexpr int64_t kEach = kPerRandomBlock<T>;
  T* to = reinterpret_cast<T*>(context.data(y));
  const int64_t size = y.size();
  const int64_t grain = context.ItemsPerPiece(kBlockCost);
  context.ForEachRange(DivideUp(size, kEach), grain, [&](int64_t begin, int64_t end) {
    const Random op = shared;  // A copy, which stores cannot alias.
    for (int64_t block = begin; block < end; ++block) {
      T values[kEach];
      op.Block(block, values);
      for (int64_t i = 0; i < kEach; ++i) {
        if (block * kEach + i < size) to[block * kEach + i] = values[i];
      }
    }
  });
}

void RunRandom(const Context& context, const Step& step, const Random& op) {
  const View& y = step.outputs[0];
  (y.dtype == DType::kFloat32 ? Fill<float> : Fill<double>)(context, y, op);
}

void RunDrawClasses(const Context& context, const Step& step, const DrawClasses& op) {
  const auto* totals = reinterpret_cast<const double*>(context.data(step.inputs[0]));
  const int64_t classes = step.inputs[0].shape[1];
  const View& y = step.outputs[0];
  auto* to = reinterpret_cast<int64_t*>(context.data(y));
  const int64_t grain = context.ItemsPerPiece(kBlockCost);
  context.ForEachRange(y.size(), grain, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      to[i] = op.Draw(i, totals + i / y.shape[1] * classes, classes);
    }
  });
}

}  // namespace

void AddRandomKernels(KernelSet& kernels) {
  kernels.Add<Random, RunRandom>({DType::kFloat32, DType::kFloat64});
  kernels.Add<DrawClasses, RunDrawClasses>({DType::kFloat64});
}

}  // namespace tensord::cpu
