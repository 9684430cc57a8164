// A long line's scan: the totals of its chunks, an exclusive scan of those, and then the chunks.
#include "kernels/cuda/kernels/launch_lines.h"

namespace tensord::cuda {
namespace {

// Cutting lines costs a second reading, so that is only for those too few to fill a GPU.
LineLayout ScanLayout(const Lines& lines) {
  constexpr int64_t kLongest = int64_t{1} << 30, kWhole = 8;
  if (lines.inner >= kWarp && lines.outer * lines.inner >= kManyThreads / 2) {
    return lines.Layout(lines.ColumnShift(), lines.ColumnShift(), kLongest);
  }
  // A warp scans without a barrier.
  if (lines.inner == 1 && lines.length > 4 * kWarp && lines.outer * kWarp >= kManyThreads / 2) {
    return lines.Layout(0, kWarpShift, kLongest);
  }
  const LineLayout cut = lines.Looping(kWhole);
  if (cut.chunks.value == 1) return cut;
  if ((cut.teams / cut.chunks.value) << cut.team_shift >= kManyThreads / 2) {
    return lines.Layout(cut.column_shift, cut.team_shift, kLongest);
  }
  if (lines.inner != 1) return cut;
  const int shift = ShiftFor(CeilDiv(lines.size(), kManyThreads / kWarp));
  return lines.Layout(0, kWarpShift, int64_t{1} << std::clamp(shift, 8, 11));
}

Lines ChunkTotals(const Lines& lines) {
  return {lines.outer, ScanLayout(lines).chunks.value, lines.inner};
}

}  // namespace

size_t ScanScratchBytes(const Lines& lines) {
  const Lines totals = ChunkTotals(lines);
  return totals.length == 1 ? 0 : ArrayBytes(totals.size(), 8) + ScanScratchBytes(totals);
}

void LaunchScanOf(const Lines& lines, const ScanAxis& op, DType dtype, const std::byte* x,
                  std::byte* y, std::byte* scratch, const Launcher& launcher) {
  ScanLinesParameters p = {.layout = ScanLayout(lines),
                           .x = x,
                           .op = op,
                           .packed = HasPacks(dtype, Address(x) | Address(y)) && !op.reverse &&
                                     lines.inner == 1 && lines.length % 4 == 0,
                           .guard = launcher.guard()};
  const void* kernel = ScanLinesKernel(dtype, op.op);
  if (const Lines totals = ChunkTotals(lines); totals.length > 1) {
    p.carries = scratch;
    launcher.Launch("scan_totals", kernel, GridFor(p.layout), p);
    p.joins_totals = lines.length <= INT32_MAX &&
                     totals.length <= kLineLoads << (p.layout.team_shift - p.layout.column_shift);
    if (!p.joins_totals) {
      LaunchScanOf(totals, {.op = op.op, .exclusive = true},
                   dtype == DType::kInt64 ? dtype : DType::kFloat64, scratch, scratch,
                   scratch + ArrayBytes(totals.size(), 8), launcher);
    }
    p.layout.backwards = true;
  }
  p.y = y;
  launcher.Launch("scan_lines", kernel, GridFor(p.layout), p);
}

}  // namespace tensord::cuda
