#include "kernels/cuda/kernels/launch_gather.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "kernels/cuda/kernels/row_parameters.h"

namespace tensord::cuda {
namespace {

Lookup MakeLookup(const Launcher& launcher, Padding padding) {
  return {.table = launcher.context.inputs[GatherRows::kTable],
          .rows = launcher.step.inputs[GatherRows::kTable].shape[0],
          .ids = IndexInput(launcher, GatherRows::kIds),
          .padding = padding.enabled ? padding : Padding{.id = -1}};
}

void LaunchCheck(CheckIndicesParameters p, const Launcher& launcher) {
  const int64_t count = std::max(p.lookup.ids.count, p.offsets.count);
  if (count == 0) return;
  p.guard = launcher.guard();
  launcher.Launch("check_indices", CheckIndicesKernel(), {CeilDiv(count, kBlock)}, p);
}

// Of an output that is not empty.
int64_t RowBytes(const View& out) { return out.shape[1] * static_cast<int64_t>(SizeOf(out.dtype)); }

// The count and length of the pieces, for an output that is not empty.
Pieces PlanPieces(int64_t ids, bool has_offsets, const View& out) {
  // Up to here, one thread's walk through a bag costs little more than a second launch would.
  constexpr int64_t kFewIds = 512;
  // Enough pieces to fill a GPU, each short enough to add up accurately.
  constexpr int64_t kWantedPieces = 2048, kShortest = 128, kLongest = 1024;
  // With a few long bags, the time is that of two walks: through a piece, and through its bag's
  // pieces, which 64 times as many loads at once make quicker.
  constexpr int64_t kFewBags = 128, kLongBag = 96;
  if (const int64_t mean = ids / out.shape[0]; out.shape[0] <= kFewBags && mean >= kLongBag) {
    const auto balanced = static_cast<int64_t>(std::sqrt(mean / 64));
    const int64_t length =
        std::clamp<int64_t>(std::max(balanced, ids / (8 * kWantedPieces)), 16, kLongest);
    return {.count = CeilDiv(ids, length), .length = length};
  }
  if (ids <= kFewIds) return {.count = 0, .length = kFewIds};
  const int64_t length = std::clamp(ids / kWantedPieces, kShortest, kLongest);
  const int64_t longest_bag = has_offsets ? ids : ids / out.shape[0];
  return {.count = longest_bag > length ? CeilDiv(ids, length) : 0, .length = length};
}

// The largest group that leaves few threads without a pack.
int GroupSize(int64_t packs) {
  const auto threads = [&](int group) { return CeilDiv(packs, group) * group; };
  int group = kWarp;
  while (group > kRowsInFlight && 7 * threads(group) > 8 * threads(kRowsInFlight)) group /= 2;
  return group;
}

size_t BagScratch(int64_t ids, bool has_offsets, const View& out) {
  if (out.size() == 0) return 0;
  const size_t partial_bytes = kFloatTypes.contains(out.dtype) && SizeOf(out.dtype) < 8 ? 4 : 8;
  const size_t piece_bytes =
      SaturatingAdd(2 * sizeof(int64_t), SaturatingMul(out.shape[1], partial_bytes));
  return SaturatingMul(PlanPieces(ids, has_offsets, out).count, piece_bytes);
}

// `p` has the inputs, and the output is not empty.
void LaunchBags(const GatherReduce& op, GatherReduceParameters p, const Launcher& launcher) {
  const View& out = launcher.step.outputs[0];
  const StepContext& context = launcher.context;
  p.row_bytes = RowBytes(launcher.step.inputs[0]);
  p.bits = op.bits;
  p.padding_counts = op.padding_counts;
  p.bags = out.shape[0];
  p.out = context.outputs[0];
  p.width = out.shape[1];
  p.reduction = op.reduction;
  p.guard = launcher.guard();
  const int64_t in_word = WordBytes(Address(p.lookup.table) | p.row_bytes);
  const int64_t out_word = WordBytes(Address(p.out) | RowBytes(out));
  int lanes = GatherReduceLanes(out.dtype, std::min(in_word, out_word));
  if (op.bits != 0) lanes = out_word == kWidestWord && in_word >= op.bits / 2 ? 4 : 1;
  p.bag_length = p.lookup.ids.count / p.bags;
  p.packs = p.width / lanes;
  const int group = GroupSize(p.packs);
  p.group_shift = std::countr_zero(static_cast<uint32_t>(group));
  p.groups_per_row = MakeDivisor(CeilDiv(p.packs, group));
  p.pieces = PlanPieces(p.lookup.ids.count, op.has_offsets, out);
  if (p.pieces.count > 0) {
    p.pieces.bags = reinterpret_cast<int64_t*>(context.scratch);
    p.pieces.rows = p.pieces.bags + p.pieces.count;
    p.pieces.partials = reinterpret_cast<std::byte*>(p.pieces.rows + p.pieces.count);
  }
  const int64_t threads = (p.pieces.count + p.bags) * p.groups_per_row.value * group;
  const bool deep = threads <= kManyThreads && group >= 2 * kRowsInFlight;
  launcher.Launch("gather_reduce",
                  (deep ? DeepGatherReduceKernel : GatherReduceKernel)(out.dtype, lanes, op),
                  {.x = CeilDiv(threads, kReduceBlock), .block = kReduceBlock}, p);
  if (p.pieces.count == 0) return;
  // A small grid, since it most often finds nothing to do.
  constexpr int64_t kMostColumnBlocks = 8;
  launcher.Launch("join_pieces", JoinPiecesKernel(out.dtype),
                  {.x = std::min({p.pieces.count, std::max(p.bags, p.pieces.count / kWarp),
                                  int64_t{context.multiprocessors}}),
                   .y = std::min(CeilDiv(p.width, kJoinColumns), kMostColumnBlocks)},
                  p);
}

}  // namespace

void LaunchGatherRows(const GatherRows& op, const Launcher& launcher) {
  const View& out = launcher.step.outputs[0];
  GatherRowsParameters p = {.lookup = MakeLookup(launcher, op.padding),
                            .out = launcher.context.outputs[0],
                            .guard = launcher.guard()};
  if (out.size() == 0) return LaunchCheck({.lookup = p.lookup}, launcher);
  const int64_t word = WordBytes(Address(p.lookup.table) | Address(p.out) | RowBytes(out));
  p.width = MakeDivisor(RowBytes(out) / word);
  p.words = out.shape[0] * p.width.value;
  const bool few = p.words <= kFewWords;
  launcher.Launch("gather_rows", GatherRowsKernel(word, few),
                  {CeilDiv(p.words, few ? kBlock : TileWords(word))}, p);
}

void LaunchPadSegments(const PadSegments& /*op*/, const Launcher& launcher) {
  const View& out = launcher.step.outputs[0];
  PadSegmentsParameters p = {.values = launcher.context.inputs[PadSegments::kValues],
                             .total = launcher.step.inputs[PadSegments::kValues].size(),
                             .offsets = IndexInput(launcher, PadSegments::kOffsets),
                             .out = launcher.context.outputs[0],
                             .guard = launcher.guard()};
  if (out.size() == 0) return LaunchCheck({.offsets = p.offsets, .total = p.total}, launcher);
  const int64_t word = WordBytes(Address(p.out) | RowBytes(out));
  p.width = MakeDivisor(RowBytes(out) / word);
  p.words = out.shape[0] * p.width.value;
  const bool few = p.words <= kFewWords && word == kWidestWord;
  launcher.Launch("pad_segments", PadSegmentsKernel(SizeOf(out.dtype), word, few),
                  {CeilDiv(p.words, few ? kBlock : TileWords(word))}, p);
}

size_t GatherReduceScratch(const GatherReduce& op, const Step& step) {
  return BagScratch(step.inputs[GatherReduce::kIds].size(), op.has_offsets, step.outputs[0]);
}

void LaunchGatherReduce(const GatherReduce& op, const Launcher& launcher) {
  const GatherReduceParameters p = {
      .lookup = MakeLookup(launcher, op.padding),
      .offsets = op.has_offsets ? IndexInput(launcher, GatherReduce::kOffsets) : Indices{},
      .weights = op.has_weights ? launcher.context.inputs[op.weights_input()] : nullptr};
  if (launcher.step.outputs[0].size() != 0) return LaunchBags(op, p, launcher);
  LaunchCheck(
      {.lookup = p.lookup, .offsets = p.offsets, .total = p.lookup.ids.count, .exact_end = true},
      launcher);
}

size_t SegmentReduceScratch(const SegmentReduce& /*op*/, const Step& step) {
  return BagScratch(step.inputs[SegmentReduce::kValues].shape[0], true, step.outputs[0]);
}

void LaunchSegmentReduce(const SegmentReduce& op, const Launcher& launcher) {
  const int64_t rows = launcher.step.inputs[SegmentReduce::kValues].shape[0];
  LaunchBags({.reduction = op.reduction, .has_offsets = true},
             {.lookup = {.table = launcher.context.inputs[SegmentReduce::kValues],
                         .rows = rows,
                         .ids = {.count = rows},
                         .padding = {.id = -1}},
              .offsets = IndexInput(launcher, SegmentReduce::kOffsets)},
             launcher);
}

}  // namespace tensord::cuda
