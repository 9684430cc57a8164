// The primitives on segments, QuantizeRows and Nearest. launch_gather.cc has those that take ids.
#include <algorithm>

#include "kernels/cuda/kernels/kernel_set.h"
#include "kernels/cuda/kernels/launch_gather.h"
#include "kernels/cuda/kernels/launch_sort.h"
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

// The sort of the keys of one batch of queries.
RowSort BatchSort(const Step& step) {
  constexpr int64_t kMostKeyBytes = int64_t{128} << 20;
  constexpr int64_t kMany = NearestParameters::kManyQueries;
  const Shape& table = step.inputs[Nearest::kTable].shape;
  const View& scores = step.outputs[Nearest::kScores];
  const bool wide = scores.dtype == DType::kFloat64 || table[0] >= int64_t{1} << 32;
  // Each batch reads the table, so a large one may have keys of an eighth of its elements.
  int64_t batch = std::max(
      {int64_t{1}, kMostKeyBytes / (wide ? 8 : 4) / table[0], std::min(table[1] / 8, kMany)});
  if (batch > kMany) batch -= batch % kMany;
  return {wide ? DType::kUInt64 : DType::kUInt32, std::min(batch, scores.shape[0]), table[0],
          scores.shape[1]};
}

size_t KeyBytes(const RowSort& sort, int64_t in_row) {
  return ArrayBytes(sort.rows * in_row, SizeOf(sort.dtype));
}

size_t NearestScratch(const Nearest& /*op*/, const Step& step) {
  const RowSort sort = BatchSort(step);
  return SaturatingAdd(KeyBytes(sort, sort.length) + KeyBytes(sort, sort.k), sort.scratch_bytes());
}

// On a small table, the kernel for few queries spreads over more of the GPU.
int QueriesAtOnce(DType scores, const RowSort& batch) {
  if (scores == DType::kFloat64) return NearestParameters::kFewQueries;
  if (batch.rows == 1) return 1;
  const bool few =
      batch.rows <= NearestParameters::kFewQueries || batch.rows * batch.length <= kManyThreads / 4;
  return few ? NearestParameters::kFewQueries : NearestParameters::kManyQueries;
}

void LaunchNearest(const Nearest& op, const Launcher& launcher) {
  const StepContext& context = launcher.context;
  const View& w = launcher.step.inputs[Nearest::kTable];
  const View& scores = launcher.step.outputs[Nearest::kScores];
  const auto real_bytes = static_cast<int64_t>(SizeOf(scores.dtype));
  const int64_t excluded = launcher.step.inputs[Nearest::kExclude].shape[1];
  RowSort sort = BatchSort(launcher.step);
  std::byte* best = context.scratch + KeyBytes(sort, sort.length);
  std::byte* sort_scratch = best + KeyBytes(sort, sort.k);
  for (int64_t first = 0; first < scores.shape[0]; first += sort.rows) {
    sort.rows = std::min(sort.rows, scores.shape[0] - first);
    const int at_once = QueriesAtOnce(scores.dtype, sort);
    NearestParameters p = {
        .metric = op.metric,
        .table = context.inputs[Nearest::kTable],
        .rows = w.shape[0],
        .width = w.shape[1],
        .queries = context.inputs[Nearest::kQueries] + first * w.shape[1] * real_bytes,
        .count = sort.rows,
        .groups = MakeDivisor(CeilDiv(sort.rows, at_once)),
        .exclude =
            reinterpret_cast<const int64_t*>(context.inputs[Nearest::kExclude]) + first * excluded,
        .excluded = excluded,
        .wide_keys = sort.dtype == DType::kUInt64,
        .keys = context.scratch,
        .k = sort.k,
        .best = best,
        .scores = context.outputs[Nearest::kScores] + first * sort.k * real_bytes,
        .ids = reinterpret_cast<int64_t*>(context.outputs[Nearest::kRowIds]) + first * sort.k,
        .guard = launcher.guard()};
    p.aligned = (Address(p.table) | Address(p.queries) | p.width * real_bytes) % kWidestWord == 0;
    p.tiles = p.groups.value * CeilDiv(p.rows, at_once == NearestParameters::kManyQueries
                                                   ? NearestParameters::kBlockSize
                                                   : NearestParameters::kRowsForFew);
    launcher.Launch("score_rows", ScoreRowsKernel(w.dtype, at_once),
                    {.x = p.tiles, .block = NearestParameters::kBlockSize}, p);
    if (excluded > 0) {
      launcher.Launch("exclude_rows", ExcludeRowsKernel(), {CeilDiv(p.count * excluded, kBlock)},
                      p);
    }
    sort.Launch(launcher, p.keys, best, p.ids, sort_scratch);
    launcher.Launch("list_best", ListBestKernel(scores.dtype), {CeilDiv(p.count * p.k, kBlock)}, p);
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
