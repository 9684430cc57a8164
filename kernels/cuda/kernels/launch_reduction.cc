// Long lines take several launches: each leaves a result for every chunk, and those are the lines
// of the next.
#include <algorithm>

#include "kernels/cuda/kernels/kernel_set.h"
#include "kernels/cuda/kernels/launch_lines.h"
#include "kernels/cuda/kernels/launch_sort.h"

namespace tensord::cuda {
namespace {

// One launch of a reduction.
struct Round {
  // `packs` if the elements are float32, aligned for packs, and the kernel can take those.
  Round(const Lines& lines, bool packs) {
    // A second launch costs about as much as this many items more for each thread.
    constexpr int64_t kWhole = 16;
    Lines items = lines;
    if (packs && lines.inner % 4 == 0) {
      packing = Packing::kAcross;
      items.inner /= 4;
    } else if (packs && lines.inner == 1 && lines.length % 4 == 0) {
      packing = Packing::kAlong;
      items.length /= 4;
    }
    layout = items.Looping(kWhole);
    partials = {lines.outer, layout.chunks.value, lines.inner};
  }

  bool last() const { return partials.length == 1; }
  // Every partial result gets 8 bytes, whatever its type.
  size_t bytes() const { return ArrayBytes(partials.size(), 8); }

  Packing packing = Packing::kNone;
  LineLayout layout;
  Lines partials;
};

// Only the first round packs, and whether it can is not known before its launch.
template <typename P, int kArrays = 1>
size_t PartialsScratch(const P& /*op*/, const Step& step) {
  size_t most = 0;
  for (const bool packs : {false, true}) {
    size_t bytes = 0;
    for (Round round(Lines::Of(step.inputs[0]), packs); !round.last();
         round = {round.partials, false}) {
      bytes += round.bytes();
    }
    most = std::max(most, bytes);
  }
  return kArrays * most;
}

void LaunchReduce(const ReduceAxis& op, const Launcher& launcher) {
  const View& x = launcher.step.inputs[0];
  FoldLinesParameters p = {.x = launcher.context.inputs[0],
                           .op = JoinOf(op.op),
                           .summand = op.summand,
                           .guard = launcher.guard()};
  std::byte* scratch = launcher.context.scratch;
  const bool packs = HasPacks(x.dtype, Address(p.x)) && p.op != JoinOp::kProduct;
  for (Round round(Lines::Of(x), packs);; round = {round.partials, false}) {
    p.layout = round.layout;
    p.y = round.last() ? launcher.context.outputs[0] : scratch;
    p.divisor = round.last() && op.op == FoldOp::kMean ? x.shape[1] : 0;
    launcher.Launch("fold_lines", FoldLinesKernel(x.dtype, p.op, round.packing), GridFor(p.layout),
                    p);
    if (round.last()) return;
    p.x = p.y;
    p.summand = Summand::kPlain;
    scratch += round.bytes();
  }
}

void LaunchArgReduce(const ArgReduceAxis& op, const Launcher& launcher) {
  const View& x = launcher.step.inputs[0];
  ArgLinesParameters p = {.x = launcher.context.inputs[0], .op = op, .guard = launcher.guard()};
  std::byte* scratch = launcher.context.scratch;
  for (Round round(Lines::Of(x), HasPacks(x.dtype, Address(p.x)));;
       round = {round.partials, false}) {
    p.layout = round.layout;
    p.y = round.last() ? nullptr : scratch + round.bytes();
    p.y_positions =
        reinterpret_cast<int64_t*>(round.last() ? launcher.context.outputs[0] : scratch);
    launcher.Launch("arg_lines", ArgLinesKernel(x.dtype, round.packing), GridFor(p.layout), p);
    if (round.last()) return;
    p.x = p.y;
    p.x_positions = p.y_positions;
    scratch += 2 * round.bytes();
  }
}

size_t ScanScratch(const ScanAxis& /*op*/, const Step& step) {
  return ScanScratchBytes(Lines::Of(step.inputs[0]));
}

void LaunchScan(const ScanAxis& op, const Launcher& launcher) {
  const View& x = launcher.step.inputs[0];
  LaunchScanOf(Lines::Of(x), op, x.dtype, launcher.context.inputs[0], launcher.context.outputs[0],
               launcher.context.scratch, launcher);
}

// How the teams hold lines of float32. With little work each thread takes one pack, to end sooner.
struct HeldPlan {
  explicit HeldPlan(const Lines& lines) {
    constexpr int kMostShift = 14;  // Of the elements that a team can hold.
    static_assert(kLongestColumn <= 1 << kMostShift && kLongestRow <= 4 * kBlock * kBlock);
    const bool small = lines.size() <= 4 * kManyThreads;
    const int length_shift = ShiftFor(lines.length);
    if (length_shift > kMostShift) {
      packs = small ? 1 : 4;
      layout = lines.Layout(0, kBlockShift, int64_t{4} * packs * kBlock);
      return;
    }
    const int column_shift = std::min(lines.ColumnShift(), kMostShift - length_shift);
    const int shift = column_shift + length_shift;
    const bool is_short = lines.length <= (lines.inner == 1 ? 32 : 8);
    packs = shift <= 12 && (small || is_short) ? 1 : 4;
    if (1 << shift == 4 * kMostHeldPacks * kBlock) packs = kMostHeldPacks;
    layout = lines.Layout(column_shift, std::max(column_shift, shift - ShiftFor(4 * packs)),
                          lines.length);
  }

  bool cut() const { return layout.chunks.value > 1; }

  // `addresses` has those of the operands that are read or written by the pack, ORed.
  template <typename Parameters>
  void Launch(const Launcher& launcher, const char* name, const void* kernel, uint64_t addresses,
              Parameters p) const {
    p.layout = layout;
    p.holding = {
        .pass = cut() ? HeldPass::kSummarize : HeldPass::kWhole,
        .packed = layout.inner == 1 && layout.length % 4 == 0 && addresses % kWidestWord == 0,
        .summaries = reinterpret_cast<ChunkSummary*>(launcher.context.scratch)};
    const Grid grid =
        GridFor(layout, layout.team_shift > kWarpShift ? 1 << layout.team_shift : 4 * kWarp);
    launcher.Launch(name, kernel, grid, p);
    if (!cut()) return;
    p.holding.pass = HeldPass::kFinish;
    p.layout.backwards = true;
    launcher.Launch(name, kernel, grid, p);
  }

  int packs;
  LineLayout layout;
};

template <typename P>
size_t HeldScratch(const P& /*op*/, const Step& step) {
  const HeldPlan plan(Lines::Of(step.inputs[0]));
  return plan.cut() ? plan.layout.teams * sizeof(ChunkSummary) : 0;
}

void LaunchSoftmax(const SoftmaxAxis& op, const Launcher& launcher) {
  const View& x = launcher.step.inputs[0];
  SoftmaxParameters p = {.x = launcher.context.inputs[0],
                         .y = launcher.context.outputs[0],
                         .log = op.log,
                         .guard = launcher.guard()};
  if (x.dtype == DType::kFloat32) {
    const HeldPlan plan(Lines::Of(x));
    return plan.Launch(launcher, "softmax", HeldSoftmaxKernel(plan.packs),
                       Address(p.x) | Address(p.y), p);
  }
  p.layout = Lines::Of(x).Uncut();
  launcher.Launch("softmax", DoubleSoftmaxKernel(), GridFor(p.layout), p);
}

template <typename Pointer>
Pointer OrNull(absl::Span<const Pointer> operands, size_t i) {
  return i < operands.size() ? operands[i] : nullptr;
}

void LaunchNormalize(const NormalizeRows& op, const Launcher& launcher) {
  const Views& inputs = launcher.step.inputs;
  const StepContext& context = launcher.context;
  const bool scaled = inputs.size() > NormalizeRows::kScale;
  const int64_t channels = scaled ? inputs[NormalizeRows::kScale].shape[1] : 1;
  NormalizeParameters p = {
      .x = context.inputs[0],
      .scale = OrNull(context.inputs, NormalizeRows::kScale),
      .bias = OrNull(context.inputs, NormalizeRows::kBias),
      .y = context.outputs[0],
      .mean = OrNull(context.outputs, 1),
      .inverse_deviation = OrNull(context.outputs, 2),
      .channels = channels,
      .groups = MakeDivisor(scaled ? inputs[NormalizeRows::kScale].shape[0] : 1),
      .span = MakeDivisor(inputs[0].shape[1] / channels),
      .op = op,
      .guard = launcher.guard()};
  const HeldPlan plan(Lines::Of(inputs[0]));
  if (inputs[0].dtype == DType::kFloat32 && !(plan.cut() && op.norm == Norm::kUnitLength)) {
    const uint64_t factors = p.span.value == 1 ? Address(p.scale) | Address(p.bias) : 0;
    return plan.Launch(launcher, "normalize", HeldNormalizeKernel(plan.packs),
                       Address(p.x) | Address(p.y) | factors, p);
  }
  p.layout = Lines::Of(inputs[0]).Uncut();
  launcher.Launch("normalize", NormalizeKernel(inputs[0].dtype), GridFor(p.layout), p);
}

RowSort SortOf(const SortRows& op, const Step& step) {
  const View& x = step.inputs[0];
  return {x.dtype, x.shape[0], x.shape[1], step.outputs[0].shape[1], op.descending};
}

size_t SortScratch(const SortRows& op, const Step& step) {
  return SortOf(op, step).scratch_bytes();
}

void LaunchSort(const SortRows& op, const Launcher& launcher) {
  const StepContext& context = launcher.context;
  SortOf(op, launcher.step)
      .Launch(launcher, context.inputs[0], context.outputs[0],
              reinterpret_cast<int64_t*>(OrNull(context.outputs, 1)), context.scratch);
}

}  // namespace

void AddReductionKernels(KernelSet& kernels) {
  kernels.Add<ReduceAxis, LaunchReduce, PartialsScratch<ReduceAxis>>(kLineTypes);
  kernels.Add<ArgReduceAxis, LaunchArgReduce, PartialsScratch<ArgReduceAxis, 2>>(kLineTypes);
  kernels.Add<ScanAxis, LaunchScan, ScanScratch>(kLineTypes);
  kernels.Add<SoftmaxAxis, LaunchSoftmax, HeldScratch<SoftmaxAxis>>(kRealLineTypes);
  kernels.Add<NormalizeRows, LaunchNormalize, HeldScratch<NormalizeRows>>(kRealLineTypes);
  kernels.Add<SortRows, LaunchSort, SortScratch>(kSortTypes);
}

}  // namespace tensord::cuda
