#include "kernels/cuda/kernels/kernel_set.h"
#include "kernels/cuda/kernels/launch_copy.h"
#include "kernels/cuda/kernels/launch_sort.h"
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
  const bool few = p.words <= kFewWords;
  launcher.Launch("pick", PickKernel(word, few),
                  {CeilDiv(p.words, few ? kBlock : kBlock * kPicksInFlight)}, p);
}

// Sorting takes several launches, so it is left for what no walk or search does quickly.
Placing PlacingFor(const Step& step) {
  const Shape& updates = step.inputs[Scatter::kUpdates].shape;
  const int64_t slabs = updates[0], count = updates[1], inner = updates[2];
  if (count > 1 && count <= 4096 && step.inputs[Scatter::kIndices].shape[2] == 1) {
    const int64_t warps = slabs * count * CeilDiv(inner, 4 * kWarp);
    const bool fills_warps = inner >= kWarp / 2;
    const bool short_search = count <= 256 || warps <= (int64_t{1} << 25) / count;
    if (short_search && (fills_warps || warps <= 8192)) return Placing::kRows;
  }
  if (count <= 4) return Placing::kColumns;
  if (inner < kWarp)
    return count * inner <= 512 || slabs >= 1024 ? Placing::kSlabs : Placing::kSorted;
  return count <= 16 || slabs * inner >= kManyThreads / 2 ? Placing::kColumns : Placing::kSorted;
}

RowSort SortOfPlaces(const Step& step) {
  const Shape& indices = step.inputs[Scatter::kIndices].shape;
  const bool wide = std::max(step.outputs[0].shape[1], indices[1]) * indices[2] > INT32_MAX;
  return {.dtype = wide ? DType::kInt64 : DType::kInt32,
          .rows = indices[0],
          .length = indices[1] * indices[2],
          .k = indices[1] * indices[2],
          .bits = ShiftFor(std::max<int64_t>(step.outputs[0].shape[1], 1) * indices[2])};
}

// The places before and after the sort, and their sources.
size_t PlaceListBytes(const RowSort& sort) { return ArrayBytes(sort.rows * sort.length, 8); }

size_t ScatterScratch(const Scatter& /*op*/, const Step& step) {
  if (PlacingFor(step) != Placing::kSorted) return 0;
  const RowSort sort = SortOfPlaces(step);
  return SaturatingAdd(SaturatingMul(PlaceListBytes(sort), 3), sort.scratch_bytes());
}

void SortPlaces(PlaceParameters& p, const Launcher& launcher) {
  const RowSort sort = SortOfPlaces(launcher.step);
  const size_t bytes = PlaceListBytes(sort);
  std::byte* scratch = launcher.context.scratch;
  p.places = scratch;
  p.wide_places = sort.dtype == DType::kInt64;
  launcher.Launch("list_places", ListPlacesKernel(), {CeilDiv(p.indices.count, kBlock)}, p);
  auto* sources = reinterpret_cast<int64_t*>(scratch + 2 * bytes);
  p.places = scratch + bytes;
  p.sources = sources;
  sort.Launch(launcher, scratch, p.places, sources, scratch + 3 * bytes);
}

void LaunchClone(const std::byte* in, std::byte* out, size_t bytes, const Launcher& launcher) {
  const int64_t word = WordBytes(Address(in) | Address(out) | bytes);
  const CloneParameters p = {in, out, static_cast<int64_t>(bytes) / word, launcher.guard()};
  launcher.Launch("clone", CloneKernel(word), {CeilDiv(p.words, TileWords(word))}, p);
}

void LaunchScatter(const Scatter& op, const Launcher& launcher) {
  const View& y = launcher.step.outputs[0];
  const Shape& indices = launcher.step.inputs[Scatter::kIndices].shape;
  PlaceParameters p = {.y = launcher.context.outputs[0],
                       .updates = launcher.context.inputs[Scatter::kUpdates],
                       .indices = IndexOperand(launcher, Scatter::kIndices),
                       .shared = indices[0] == 1,
                       .combine = op.combine,
                       .way = PlacingFor(launcher.step),
                       .size = y.shape[1],
                       .count = indices[1],
                       .per_slab = MakeDivisor(indices[1] * indices[2]),
                       .guard = launcher.guard()};
  if (const std::byte* x = launcher.context.inputs[Scatter::kData]; x != p.y) {
    LaunchClone(x, p.y, y.bytes(), launcher);
  }
  const auto row_bytes = static_cast<int64_t>(y.shape[2] * SizeOf(y.dtype));
  const bool packs = indices[2] == 1 &&
                     (op.combine == Combine::kSet || y.dtype == DType::kFloat32) &&
                     WordBytes(Address(p.y) | Address(p.updates) | row_bytes) == kWidestWord;
  const int64_t inner = packs ? row_bytes / kWidestWord : y.shape[2];
  p.inner = MakeDivisor(inner);
  p.width = MakeDivisor(inner / indices[2]);
  p.warps_per_row = MakeDivisor(CeilDiv(inner, kWarp));
  switch (p.way) {
    case Placing::kColumns: p.threads = y.shape[0] * inner; break;
    case Placing::kSlabs: p.threads = y.shape[0] * kWarp; break;
    case Placing::kRows: p.threads = y.shape[0] * p.count * p.warps_per_row.value * kWarp; break;
    case Placing::kSorted:
      p.threads = y.shape[0] * p.count * inner;
      SortPlaces(p, launcher);
      break;
  }
  launcher.Launch("place", packs ? PlacePacksKernel() : PlaceKernel(y.dtype),
                  {CeilDiv(p.threads, kBlock)}, p);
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
