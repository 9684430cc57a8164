// The primitives on segments, QuantizeRows and Nearest. launch_gather.cc has those that take ids.
#include <algorithm>
#include <bit>

#include "kernels/cuda/kernels/kernel_set.h"
#include "kernels/cuda/kernels/launch_gather.h"
#include "kernels/cuda/kernels/row_parameters.h"
#include "kernels/graph/primitives/quantized_rows.h"

namespace tensord::cuda {
namespace {

void LaunchMoveSegments(const MoveSegments& op, const Launcher& launcher) {
  const View& out = launcher.step.outputs[0];
  const StepContext& context = launcher.context;
  const bool pads = op.move == SegmentMove::kPad;
  MoveSegmentsParameters p = {.op = op,
                              .length = MakeDivisor(pads ? op.length : 1),
                              .in = context.inputs[MoveSegments::kValues],
                              .offsets = IndexInput(launcher, MoveSegments::kOffsets),
                              .fill = pads ? context.inputs[MoveSegments::kFill] : nullptr,
                              .element_bytes = static_cast<int>(SizeOf(out.dtype)),
                              .out = context.outputs[0],
                              .guard = launcher.guard()};
  const int64_t row_bytes = out.shape[1] * p.element_bytes;
  const int64_t word = WordBytes(Address(p.in) | Address(p.out) | row_bytes);
  p.width = MakeDivisor(row_bytes / word);
  p.words = out.shape[0] * p.width.value;
  launcher.Launch("move_segments", MoveSegmentsKernel(word), {CeilDiv(p.words, TileWords(word))},
                  p);
}

void LaunchSegmentSoftmax(const SegmentSoftmax& /*op*/, const Launcher& launcher) {
  const SegmentSoftmaxParameters p = {
      .in = reinterpret_cast<const float*>(launcher.context.inputs[SegmentSoftmax::kValues]),
      .offsets = IndexInput(launcher, SegmentSoftmax::kOffsets),
      .out = reinterpret_cast<float*>(launcher.context.outputs[0]),
      .guard = launcher.guard()};
  launcher.Launch("segment_softmax", SegmentSoftmaxKernel(),
                  {CeilDiv(p.offsets.count - 1, kWarpsInBlock)}, p);
}

void LaunchQuantizeRows(const QuantizeRows& op, const Launcher& launcher) {
  const View& w = launcher.step.inputs[0];
  const QuantizeRowsParameters p = {
      .in = reinterpret_cast<const float*>(launcher.context.inputs[0]),
      .out = reinterpret_cast<uint8_t*>(launcher.context.outputs[0]),
      .rows = w.shape[0],
      .width = w.shape[1],
      .bits = op.bits,
      .guard = launcher.guard()};
  launcher.Launch("quantize_rows", QuantizeRowsKernel(), {CeilDiv(p.rows, kWarpsInBlock)}, p);
}

struct NearestPlan {
  explicit NearestPlan(const Step& step)
      : queries(step.outputs[0].shape[0]), k(step.outputs[0].shape[1]) {
    // Enough blocks to fill a GPU, with shards long enough for their lists to settle, and short
    // enough to bound the work of the one thread that keeps a list.
    constexpr int64_t kWantedBlocks = 512, kShortest = 1024, kLongest = 16384;
    constexpr int64_t kMostListBytes = int64_t{128} << 20;
    const int64_t rows = step.inputs[Nearest::kTable].shape[0];
    const int64_t groups = CeilDiv(queries, NearestParameters::kQueriesInBlock);
    const int64_t wanted =
        std::max(CeilDiv(rows, kLongest),
                 std::min(CeilDiv(kWantedBlocks, groups), CeilDiv(rows, kShortest)));
    shards = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(wanted)));
    shard_rows = CeilDiv(rows, shards);
    length = std::min(k, shard_rows);
    batch = std::clamp<int64_t>(kMostListBytes / int64_t{sizeof(Neighbor)} / (shards * length), 1,
                                queries);
  }

  // Merging needs room for this many twice.
  int64_t entries() const { return batch * shards * length; }

  int64_t queries, k;
  int64_t shards;  // A power of two.
  int64_t shard_rows;
  int64_t length;  // Of a shard's list.
  int64_t batch;   // The queries that are searched for at once.
};

size_t NearestScratch(const Nearest& /*op*/, const Step& step) {
  return SaturatingMul(NearestPlan(step).entries(), 2 * sizeof(Neighbor));
}

void LaunchNearest(const Nearest& op, const Launcher& launcher) {
  const NearestPlan plan(launcher.step);
  const StepContext& context = launcher.context;
  const View& w = launcher.step.inputs[Nearest::kTable];
  const auto real_bytes = static_cast<int64_t>(SizeOf(launcher.step.outputs[0].dtype));
  const int64_t excluded = launcher.step.inputs[Nearest::kExclude].shape[1];
  for (int64_t first = 0; first < plan.queries; first += plan.batch) {
    auto* lists = reinterpret_cast<Neighbor*>(context.scratch);
    Neighbor* spare = lists + plan.entries();
    const NearestParameters p = {
        .metric = op.metric,
        .table = context.inputs[Nearest::kTable],
        .rows = w.shape[0],
        .width = w.shape[1],
        .queries = context.inputs[Nearest::kQueries] + first * w.shape[1] * real_bytes,
        .count = std::min(plan.batch, plan.queries - first),
        .exclude =
            reinterpret_cast<const int64_t*>(context.inputs[Nearest::kExclude]) + first * excluded,
        .excluded = excluded,
        .shards = plan.shards,
        .shard_rows = plan.shard_rows,
        .lists = lists,
        .length = plan.length,
        .guard = launcher.guard()};
    launcher.Launch("nearest", NearestInShardsKernel(w.dtype),
                    {CeilDiv(p.count, NearestParameters::kQueriesInBlock) * p.shards}, p);
    for (int64_t shards = plan.shards, length = plan.length; spare != nullptr; shards /= 2) {
      if (shards <= 2) spare = nullptr;
      const MergeNeighborsParameters merge = {
          .in = lists,
          .length = length,
          .single = shards == 1,
          .lists = p.count * CeilDiv(shards, 2),
          .merged_length = MakeDivisor(std::min(plan.k, 2 * length)),
          .out = spare,
          .metric = op.metric,
          .wide = real_bytes == 8,
          .scores = context.outputs[Nearest::kScores] + first * plan.k * real_bytes,
          .ids = reinterpret_cast<int64_t*>(context.outputs[Nearest::kRowIds]) + first * plan.k,
          .guard = launcher.guard()};
      length = merge.merged_length.value;
      launcher.Launch("merge_neighbors", MergeNeighborsKernel(),
                      {CeilDiv(merge.lists * length, kBlock)}, merge);
      if (spare != nullptr) std::swap(lists, spare);
    }
  }
}

}  // namespace

void AddRowKernels(KernelSet& kernels) {
  kernels.Add<GatherRows, LaunchGatherRows>(kAnyType);
  kernels.Add<GatherReduce, LaunchGatherReduce, GatherReduceScratch>(kNumericTypes);
  kernels.Add<PadSegments, LaunchPadSegments>(kAnyType);
  kernels.Add<SegmentReduce, LaunchSegmentReduce, SegmentReduceScratch>(kNumericTypes);
  kernels.Add<SegmentSoftmax, LaunchSegmentSoftmax>({DType::kFloat32});
  kernels.Add<MoveSegments, LaunchMoveSegments>(kAnyType);
  kernels.Add<QuantizeRows, LaunchQuantizeRows>({DType::kFloat32});
  kernels.Add<Nearest, LaunchNearest, NearestScratch>(kFloatTypes);
}

}  // namespace tensord::cuda
