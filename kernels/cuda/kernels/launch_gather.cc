// The primitives that take ids or offsets.
#include <algorithm>
#include <bit>

#include "kernels/cuda/kernels/launcher.h"

namespace tensord::cuda {
namespace {

Indices IndexInput(const Launcher& launcher, int input) {
  const View& view = launcher.step.inputs[input];
  return {launcher.context.inputs[input], view.size(), SizeOf(view.dtype) == 8};
}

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
Pieces PlanPieces(const GatherReduce& op, const Step& step) {
  // Up to here, one thread's walk through a bag costs little more than a second launch would.
  constexpr int64_t kFewIds = 512;
  // Enough pieces to fill a GPU, each short enough to add up accurately.
  constexpr int64_t kWantedPieces = 2048, kShortest = 128, kLongest = 1024;
  const int64_t ids = step.inputs[GatherReduce::kIds].size();
  if (ids <= kFewIds) return {.count = 0, .length = kFewIds};
  const int64_t length = std::clamp(ids / kWantedPieces, kShortest, kLongest);
  const int64_t longest_bag = op.has_offsets ? ids : ids / step.outputs[0].shape[0];
  return {.count = longest_bag > length ? CeilDiv(ids, length) : 0, .length = length};
}

// The largest group that leaves few threads without a pack.
int GroupSize(int64_t packs) {
  const auto threads = [&](int group) { return CeilDiv(packs, group) * group; };
  int group = kWarp;
  while (group > kRowsInFlight && 7 * threads(group) > 8 * threads(kRowsInFlight)) group /= 2;
  return group;
}

}  // namespace

void Launch(const GatherRows& op, const Launcher& launcher) {
  const View& out = launcher.step.outputs[0];
  GatherRowsParameters p = {.lookup = MakeLookup(launcher, op.padding),
                            .out = launcher.context.outputs[0],
                            .guard = launcher.guard()};
  if (out.size() == 0) return LaunchCheck({.lookup = p.lookup}, launcher);
  const int64_t word = WordBytes(Address(p.lookup.table) | Address(p.out) | RowBytes(out));
  p.width = MakeDivisor(RowBytes(out) / word);
  p.words = out.shape[0] * p.width.value;
  launcher.Launch("gather_rows", GatherRowsKernel(word), {CeilDiv(p.words, TileWords(word))}, p);
}

void Launch(const PadSegments& /*op*/, const Launcher& launcher) {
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
  launcher.Launch("pad_segments", PadSegmentsKernel(SizeOf(out.dtype), word),
                  {CeilDiv(p.words, TileWords(word))}, p);
}

size_t GatherReduceScratchBytes(const GatherReduce& op, const Step& step) {
  const View& out = step.outputs[0];
  if (out.size() == 0) return 0;
  const size_t partial_bytes = kFloatTypes.contains(out.dtype) && SizeOf(out.dtype) < 8 ? 4 : 8;
  const size_t piece_bytes =
      SaturatingAdd(2 * sizeof(int64_t), SaturatingMul(out.shape[1], partial_bytes));
  return SaturatingMul(PlanPieces(op, step).count, piece_bytes);
}

void Launch(const GatherReduce& op, const Launcher& launcher) {
  const View& out = launcher.step.outputs[0];
  const StepContext& context = launcher.context;
  GatherReduceParameters p = {
      .lookup = MakeLookup(launcher, op.padding),
      .offsets = op.has_offsets ? IndexInput(launcher, GatherReduce::kOffsets) : Indices{},
      .bags = out.shape[0],
      .weights = op.has_weights ? context.inputs[op.weights_input()] : nullptr,
      .out = context.outputs[0],
      .width = out.shape[1],
      .reduction = op.reduction,
      .guard = launcher.guard()};
  if (out.size() == 0) {
    return LaunchCheck(
        {.lookup = p.lookup, .offsets = p.offsets, .total = p.lookup.ids.count, .exact_end = true},
        launcher);
  }
  const int lanes = GatherReduceLanes(
      out.dtype, WordBytes(Address(p.lookup.table) | Address(p.out) | RowBytes(out)));
  p.bag_length = p.lookup.ids.count / p.bags;
  p.packs = p.width / lanes;
  const int group = GroupSize(p.packs);
  p.group_shift = std::countr_zero(static_cast<uint32_t>(group));
  p.groups_per_row = MakeDivisor(CeilDiv(p.packs, group));
  p.pieces = PlanPieces(op, launcher.step);
  if (p.pieces.count > 0) {
    p.pieces.bags = reinterpret_cast<int64_t*>(context.scratch);
    p.pieces.rows = p.pieces.bags + p.pieces.count;
    p.pieces.partials = reinterpret_cast<std::byte*>(p.pieces.rows + p.pieces.count);
  }
  const int64_t threads = (p.pieces.count + p.bags) * p.groups_per_row.value * group;
  launcher.Launch("gather_reduce", GatherReduceKernel(out.dtype, lanes, op),
                  {.x = CeilDiv(threads, kReduceBlock), .block = kReduceBlock}, p);
  if (p.pieces.count == 0) return;
  // A small grid, since it most often finds nothing to do.
  constexpr int64_t kMostColumnBlocks = 8;
  launcher.Launch("join_pieces", JoinPiecesKernel(out.dtype),
                  {.x = std::min({p.pieces.count, p.bags, int64_t{context.multiprocessors}}),
                   .y = std::min(CeilDiv(p.width, kJoinColumns), kMostColumnBlocks)},
                  p);
}

}  // namespace tensord::cuda
