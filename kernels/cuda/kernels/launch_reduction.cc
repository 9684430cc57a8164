// Long lines take several launches: each leaves a result for every chunk, and those are the lines
// of the next.
#include <algorithm>
#include <bit>

#include "kernels/cuda/kernels/kernel_set.h"
#include "kernels/cuda/kernels/line_parameters.h"

namespace tensord::cuda {
namespace {

// Few enough for the sums of floats to stay accurate, and for one line to fill the GPU.
constexpr int64_t kMostByThread = 64;

struct Lines {
  explicit Lines(const View& x)
      : outer(x.shape[0]), length(x.shape[1]), inner(x.rank() > 2 ? x.shape[2] : 1) {}

  // With `cut`, lines may have several chunks.
  LineLayout Layout(bool cut) const {
    constexpr int kWarpShift = 5;
    constexpr int kBlockShift = std::bit_width(unsigned{kBlock - 1});
    constexpr int64_t kLongestForWarp = 1024;
    const auto shift_for = [](int64_t n) {
      return static_cast<int>(std::bit_width(static_cast<uint64_t>(n - 1)));
    };
    const int column_shift = std::min(kWarpShift, shift_for(inner));
    // A warp joins its lanes without a barrier.
    const int most = inner == 1 && length <= kLongestForWarp ? kWarpShift : kBlockShift;
    const int team_shift =
        std::min(most, column_shift + shift_for(CeilDiv(length, 2 * kLineLoads)));
    const int64_t chunk =
        cut ? std::min(length, kMostByThread << (team_shift - column_shift)) : length;
    const int64_t tiles = CeilDiv(inner, int64_t{1} << column_shift);
    const int64_t chunks = CeilDiv(length, chunk);
    return {.length = length,
            .inner = inner,
            .teams = outer * chunks * tiles,
            .tiles = MakeDivisor(tiles),
            .chunks = MakeDivisor(chunks),
            .chunk = static_cast<int>(chunk),
            .column_shift = column_shift,
            .team_shift = team_shift};
  }

  // The lines of the results of the chunks.
  Lines Partials() const {
    Lines partials = *this;
    partials.length = Layout(true).chunks.value;
    return partials;
  }
  int64_t size() const { return outer * length * inner; }

  int64_t outer;
  int64_t length;
  int64_t inner;
};

Grid GridFor(const LineLayout& layout) {
  return {CeilDiv(layout.teams, kBlock >> layout.team_shift)};
}

// Every partial result gets 8 bytes, whatever its type.
constexpr size_t kPartialBytes = 8;

template <typename P, int kArrays = 1>
size_t PartialsScratch(const P& /*op*/, const Step& step) {
  size_t count = 0;
  for (Lines lines = Lines(step.inputs[0]).Partials(); lines.length > 1; lines = lines.Partials()) {
    count += lines.size();
  }
  return kArrays * count * kPartialBytes;
}

void LaunchReduce(const ReduceAxis& op, const Launcher& launcher) {
  const View& x = launcher.step.inputs[0];
  FoldLinesParameters p = {.x = launcher.context.inputs[0],
                           .op = JoinOf(op.op),
                           .summand = op.summand,
                           .guard = launcher.guard()};
  std::byte* scratch = launcher.context.scratch;
  for (Lines lines(x);; lines = lines.Partials()) {
    p.layout = lines.Layout(true);
    const bool last = p.layout.chunks.value == 1;
    p.y = last ? launcher.context.outputs[0] : scratch;
    p.divisor = last && op.op == FoldOp::kMean ? x.shape[1] : 0;
    launcher.Launch("fold_lines", FoldLinesKernel(x.dtype), GridFor(p.layout), p);
    if (last) return;
    p.x = p.y;
    p.summand = Summand::kPlain;
    scratch += lines.Partials().size() * kPartialBytes;
  }
}

void LaunchArgReduce(const ArgReduceAxis& op, const Launcher& launcher) {
  const View& x = launcher.step.inputs[0];
  ArgLinesParameters p = {.x = launcher.context.inputs[0], .op = op, .guard = launcher.guard()};
  std::byte* scratch = launcher.context.scratch;
  for (Lines lines(x);; lines = lines.Partials()) {
    p.layout = lines.Layout(true);
    const bool last = p.layout.chunks.value == 1;
    const size_t bytes = lines.Partials().size() * kPartialBytes;
    p.y = last ? nullptr : scratch + bytes;
    p.y_positions = reinterpret_cast<int64_t*>(last ? launcher.context.outputs[0] : scratch);
    launcher.Launch("arg_lines", ArgLinesKernel(x.dtype), GridFor(p.layout), p);
    if (last) return;
    p.x = p.y;
    p.x_positions = p.y_positions;
    scratch += 2 * bytes;
  }
}

// Long lines: the totals of the chunks, an exclusive scan of those, and then the chunks themselves.
void ScanLines(const Launcher& launcher, const ScanAxis& op, const Lines& lines, DType dtype,
               const std::byte* x, std::byte* y, std::byte* scratch) {
  ScanLinesParameters p = {
      .layout = lines.Layout(true), .x = x, .op = op, .guard = launcher.guard()};
  const void* kernel = ScanLinesKernel(dtype, op.op);
  if (p.layout.chunks.value > 1) {
    p.carries = scratch;
    launcher.Launch("scan_totals", kernel, GridFor(p.layout), p);
    const Lines totals = lines.Partials();
    ScanLines(launcher, {.op = op.op, .exclusive = true}, totals,
              dtype == DType::kInt64 ? dtype : DType::kFloat64, scratch, scratch,
              scratch + totals.size() * kPartialBytes);
  }
  p.y = y;
  launcher.Launch("scan_lines", kernel, GridFor(p.layout), p);
}

void LaunchScan(const ScanAxis& op, const Launcher& launcher) {
  const View& x = launcher.step.inputs[0];
  ScanLines(launcher, op, Lines(x), x.dtype, launcher.context.inputs[0],
            launcher.context.outputs[0], launcher.context.scratch);
}

void LaunchSoftmax(const SoftmaxAxis& op, const Launcher& launcher) {
  const View& x = launcher.step.inputs[0];
  const SoftmaxParameters p = {.layout = Lines(x).Layout(false),
                               .x = launcher.context.inputs[0],
                               .y = launcher.context.outputs[0],
                               .log = op.log,
                               .guard = launcher.guard()};
  launcher.Launch("softmax", SoftmaxKernel(x.dtype), GridFor(p.layout), p);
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
  const NormalizeParameters p = {
      .layout = Lines(inputs[0]).Layout(false),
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
  launcher.Launch("normalize", NormalizeKernel(inputs[0].dtype), GridFor(p.layout), p);
}

SortedRuns RunsOf(const Step& step, int64_t span) {
  const int64_t length = step.inputs[0].shape[1];
  const int64_t kept = std::min(span, step.outputs[0].shape[1]);
  const int64_t count = CeilDiv(length, span);
  return {.span = span,
          .kept = kept,
          .row_items = (count - 1) * kept + std::min(kept, length - (count - 1) * span),
          .count = MakeDivisor(count)};
}

// Two arrays, which take turns. The first round leaves the most items.
size_t SortScratch(const SortRows& /*op*/, const Step& step) {
  const View& x = step.inputs[0];
  if (x.shape[1] <= kSortTile) return 0;
  return 2 * x.shape[0] * RunsOf(step, kSortTile).row_items * 2 * SizeOf(x.dtype);
}

void LaunchSort(const SortRows& op, const Launcher& launcher) {
  const Step& step = launcher.step;
  const View& x = step.inputs[0];
  const StepContext& context = launcher.context;
  SortRowsParameters p = {.x = context.inputs[0],
                          .values = context.outputs[0],
                          .positions = reinterpret_cast<int64_t*>(OrNull(context.outputs, 1)),
                          .rows = x.shape[0],
                          .length = x.shape[1],
                          .narrow_code = KeyCode<uint32_t>::For(x.dtype, op),
                          .wide_code = KeyCode<uint64_t>::For(x.dtype, op),
                          .guard = launcher.guard()};
  p.span_shift = static_cast<int>(std::bit_width(std::min<uint64_t>(p.length, kSortTile) - 1));
  p.to = RunsOf(step, int64_t{1} << p.span_shift);
  if (p.to.count.value > 1) p.to.items = context.scratch;
  launcher.Launch("sort_tiles", SortTilesKernel(SizeOf(x.dtype)),
                  {CeilDiv(p.rows * p.to.count.value, kSortTile >> p.span_shift)}, p);
  while (p.to.count.value > 1) {
    p.from = p.to;
    p.to = RunsOf(step, 2 * p.from.span);
    if (p.to.count.value > 1) {
      p.to.items =
          context.scratch + (p.from.items == context.scratch ? SortScratch(op, step) / 2 : 0);
    }
    p.parts = MakeDivisor(CeilDiv(p.to.kept, kMergedByThread));
    launcher.Launch("merge_runs", MergeRowRunsKernel(SizeOf(x.dtype)),
                    {CeilDiv(p.rows * p.to.count.value * p.parts.value, kBlock)}, p);
  }
}

}  // namespace

void AddReductionKernels(KernelSet& kernels) {
  kernels.Add<ReduceAxis, LaunchReduce, PartialsScratch<ReduceAxis>>(kLineTypes);
  kernels.Add<ArgReduceAxis, LaunchArgReduce, PartialsScratch<ArgReduceAxis, 2>>(kLineTypes);
  kernels.Add<ScanAxis, LaunchScan, PartialsScratch<ScanAxis>>(kLineTypes);
  kernels.Add<SoftmaxAxis, LaunchSoftmax>(kRealLineTypes);
  kernels.Add<NormalizeRows, LaunchNormalize>(kRealLineTypes);
  kernels.Add<SortRows, LaunchSort, SortScratch>(kSortTypes);
}

}  // namespace tensord::cuda
