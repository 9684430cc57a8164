#include "kernels/cuda/kernels/kernel_set.h"
#include "kernels/cuda/kernels/launch_copy.h"
#include "kernels/cuda/kernels/movement_parameters.h"
#include "kernels/graph/primitives/movement.h"

namespace tensord::cuda {
namespace {

Indices IndexOperand(const Launcher& launcher, int input) {
  const View& view = launcher.step.inputs[input];
  return {launcher.context.inputs[input], view.size(), view.dtype == DType::kInt64};
}

void LaunchGather(const Gather& /*op*/, const Launcher& launcher) {
  const View& x = launcher.step.inputs[Gather::kData];
  const Shape& indices = launcher.step.inputs[Gather::kIndices].shape;
  const Shape& shape = launcher.step.outputs[0].shape;
  const auto element = static_cast<int64_t>(SizeOf(x.dtype));
  PickParameters p = {.x = launcher.context.inputs[Gather::kData],
                      .size = x.shape[1],
                      .indices = IndexOperand(launcher, Gather::kIndices),
                      .index_strides = {indices[0] == 1 ? 0 : indices[1] * indices[2], indices[2],
                                        indices[2] == 1 ? 0 : 1},
                      .out = launcher.context.outputs[0],
                      .count = MakeDivisor(shape[1]),
                      .guard = launcher.guard()};
  for (int i = 0; i < 3; ++i) p.x_strides[i] = x.shape[i] == 1 ? 0 : x.strides[i] * element;
  int64_t word = element;
  if (indices[2] == 1 && p.x_strides[2] == element) {
    word = WordBytes(Address(p.x) | Address(p.out) | p.x_strides[0] | p.x_strides[1] |
                     shape[2] * element);
    p.x_strides[2] = word;
  }
  p.inner = MakeDivisor(shape[2] * element / word);
  p.words = shape[0] * shape[1] * p.inner.value;
  launcher.Launch("pick", PickKernel(word), {CeilDiv(p.words, kBlock * kPicksInFlight)}, p);
}

// Not if the walk along the axis is short, or there are enough columns to fill a GPU with walks.
bool SortsIndices(const Step& step) {
  constexpr int64_t kShortWalk = 16, kManyColumns = int64_t{1} << 16;
  const Shape& updates = step.inputs[Scatter::kUpdates].shape;
  return updates[1] > kShortWalk && updates[0] * updates[2] < kManyColumns;
}

size_t ScatterScratch(const Scatter& /*op*/, const Step& step) {
  if (!SortsIndices(step)) return 0;
  return SaturatingMul(step.inputs[Scatter::kIndices].size(), 2 * sizeof(Destination));
}

// Returns where in the scratch memory the sorted destinations will be.
const Destination* LaunchSort(const PlaceParameters& place, const Launcher& launcher) {
  const Shape& shape = launcher.step.inputs[Scatter::kIndices].shape;
  auto* sorted = reinterpret_cast<Destination*>(launcher.context.scratch);
  Destination* spare = sorted + place.indices.count;
  SortParameters p = {.indices = place.indices,
                      .size = place.size,
                      .lanes = MakeDivisor(shape[2]),
                      .per_slab = place.per_slab,
                      .runs_per_slab = MakeDivisor(CeilDiv(place.per_slab.value, kBlock)),
                      .out = sorted,
                      .guard = place.guard};
  p.runs = shape[0] * p.runs_per_slab.value;
  launcher.Launch("sort_runs", SortRunsKernel(), {p.runs}, p);
  for (p.run = kBlock; p.run < p.per_slab.value; p.run *= 2) {
    p.in = sorted;
    p.out = spare;
    launcher.Launch("merge_runs", MergeRunsKernel(), {CeilDiv(p.indices.count, kBlock)}, p);
    std::swap(sorted, spare);
  }
  return sorted;
}

void LaunchScatter(const Scatter& op, const Launcher& launcher) {
  const View& y = launcher.step.outputs[0];
  const View& updates = launcher.step.inputs[Scatter::kUpdates];
  const Shape& indices = launcher.step.inputs[Scatter::kIndices].shape;

  CloneParameters clone = {.in = launcher.context.inputs[Scatter::kData],
                           .out = launcher.context.outputs[0],
                           .guard = launcher.guard()};
  const int64_t word = WordBytes(Address(clone.in) | Address(clone.out) | y.bytes());
  clone.words = static_cast<int64_t>(y.bytes()) / word;
  // Only as many blocks as run at once, since in place each has nothing to do.
  const int64_t resident = int64_t{8} * launcher.context.multiprocessors;
  launcher.Launch("clone", CloneKernel(word),
                  {std::min(resident, CeilDiv(clone.words, TileWords(word)))}, clone);

  PlaceParameters p = {.y = clone.out,
                       .updates = launcher.context.inputs[Scatter::kUpdates],
                       .indices = IndexOperand(launcher, Scatter::kIndices),
                       .shared = indices[0] == 1,
                       .combine = op.combine,
                       .threads = y.shape[0] * y.shape[2],
                       .size = y.shape[1],
                       .count = updates.shape[1],
                       .inner = MakeDivisor(y.shape[2]),
                       .width = MakeDivisor(y.shape[2] / indices[2]),
                       .per_slab = MakeDivisor(indices[1] * indices[2]),
                       .guard = launcher.guard()};
  if (SortsIndices(launcher.step)) {
    p.sorted = LaunchSort(p, launcher);
    p.threads = updates.size();
  }
  launcher.Launch("place", PlaceKernel(y.dtype), {CeilDiv(p.threads, kBlock)}, p);
}

// Few enough for each block to add up the counts of the others.
constexpr int64_t kMostStretches = 1024;

size_t TruePositionsScratch(const TruePositions& /*op*/, const Step& /*step*/) {
  return kMostStretches * sizeof(int64_t);
}

void LaunchTruePositions(const TruePositions& /*op*/, const Launcher& launcher) {
  const StepContext& context = launcher.context;
  const int64_t size = launcher.step.inputs[0].size();
  const int64_t stretch = CeilDiv(size, kMostStretches * kMaskTile) * kMaskTile;
  const TruePositionsParameters p = {
      .mask = reinterpret_cast<const uint8_t*>(context.inputs[0]),
      .size = size,
      .stretch = stretch,
      .stretches = CeilDiv(size, stretch),
      .counts = reinterpret_cast<int64_t*>(context.scratch),
      .total = reinterpret_cast<int64_t*>(context.outputs[TruePositions::kCount]),
      .positions = reinterpret_cast<int64_t*>(context.outputs[TruePositions::kPositions]),
      .guard = launcher.guard()};
  launcher.Launch("count_true", CountTrueKernel(), {p.stretches}, p);
  launcher.Launch("list_true", ListTrueKernel(), {p.stretches}, p);
}

}  // namespace

void AddMovementKernels(KernelSet& kernels) {
  kernels.Add<StridedCopy, LaunchStridedCopy>(kAnyType);
  kernels.Add<Join, LaunchJoin>(kAnyType);
  kernels.Add<Gather, LaunchGather>(kAnyType);
  kernels.Add<Scatter, LaunchScatter, ScatterScratch>(kAnyType);
  kernels.Add<TruePositions, LaunchTruePositions, TruePositionsScratch>(kAnyType);
}

}  // namespace tensord::cuda
