#include <algorithm>
#include <numeric>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/movement/kernels.h"

namespace tensord::cpu {
namespace {

// TruePositions counts in stretches of this many, and then each knows where its positions go.
constexpr int64_t kStretch = 16384;

size_t TruePositionsScratch(const Step& step, const TruePositions& /*op*/, int /*threads*/) {
  return (DivideUp(step.inputs[0].size(), kStretch) + 1) * sizeof(int64_t);
}

void RunTruePositions(const Context& context, const Step& step, const TruePositions& /*op*/) {
  const auto* mask = reinterpret_cast<const uint8_t*>(context.data(step.inputs[0]));
  const int64_t size = step.inputs[0].size();
  const int64_t stretches = DivideUp(size, kStretch);
  auto* before = reinterpret_cast<int64_t*>(context.scratch);
  before[0] = 0;
  context.ForEachRange(size, kStretch, [&](int64_t begin, int64_t end) {
    uint16_t count = 0;
    for (int64_t i = begin; i < end; ++i) count += mask[i];
    before[begin / kStretch + 1] = count;
  });
  if (context.stopped()) return;
  std::partial_sum(before, before + stretches + 1, before);
  const int64_t total = before[stretches];
  *reinterpret_cast<int64_t*>(context.data(step.outputs[TruePositions::kCount])) = total;
  auto* positions =
      reinterpret_cast<int64_t*>(context.data(step.outputs[TruePositions::kPositions]));
  context.ForEachRange(size, kStretch, [&](int64_t begin, int64_t end) {
    // Without a branch: a false element's position is overwritten by the next one.
    const int64_t last = before[begin / kStretch + 1];
    for (int64_t i = begin, at = before[begin / kStretch]; at < last; at += mask[i++]) {
      positions[at] = i;
    }
    std::fill(positions + std::clamp(total, begin, end), positions + end, 0);
  });
}

}  // namespace

void AddMovementKernels(KernelSet& kernels) {
  kernels.Add<StridedCopy, RunStridedCopy>(kAnyType);
  kernels.Add<Join, RunJoin>(kAnyType);
  kernels.Add<Gather, RunGather>(kAnyType);
  kernels.Add<Scatter, RunScatter>(kAnyType);
  kernels.Add<TruePositions, RunTruePositions, TruePositionsScratch>(kAnyType);
}

}  // namespace tensord::cpu
