#include "kernels/cuda/kernels/launch_sort.h"

#include <algorithm>
#include <bit>

#include "kernels/cuda/kernels/launch_lines.h"
#include "kernels/cuda/kernels/sort_parameters.h"

namespace tensord::cuda {
namespace {

SortedRuns RunsOf(int64_t length, int64_t span, int64_t k) {
  const int64_t kept = std::min(span, k);
  const int64_t count = CeilDiv(length, span);
  return {.length = length,
          .span = span,
          .kept = kept,
          .row_items = (count - 1) * kept + std::min(kept, length - (count - 1) * span),
          .count = MakeDivisor(count)};
}

// A shortlist must seldom be longer than the block has threads.
bool Selects(int64_t span, int64_t k) { return 2 * k <= span / kSortedByThread; }

// The runs that the first kernel makes of `length` items.
SortedRuns TilesOf(const RowSort& sort, int64_t length) {
  int64_t span = std::clamp<int64_t>(static_cast<int64_t>(std::bit_ceil<uint64_t>(length)),
                                     kSortedByThread, LargeSortTile(SizeOf(sort.dtype)));
  if (2 * span == kSmallSortTile && Selects(kSmallSortTile, sort.k)) span = kSmallSortTile;
  return RunsOf(length, span, sort.k);
}

// From here on, merges would pass over the items more often.
bool SortsByDigit(const RowSort& sort) {
  return SizeOf(sort.dtype) == 4 && sort.length > 1024 * std::max(sort.bits, 16) &&
         8 * sort.k > sort.length;
}

Lines DigitCounts(const RowSort& sort) {
  return {sort.rows, kDigits * CeilDiv(sort.length, kRadixTile), 1};
}

// Of two arrays of items, which take turns. The first round leaves the most.
size_t ItemBytes(const RowSort& sort) {
  if (SortsByDigit(sort)) return ArrayBytes(sort.rows * sort.length, 8);
  const SortedRuns runs = TilesOf(sort, sort.length);
  return runs.count.value == 1 ? 0 : ArrayBytes(sort.rows * runs.row_items, 2 * SizeOf(sort.dtype));
}

std::byte* OtherItems(const RowSort& sort, std::byte* scratch, const SortedRuns& from) {
  return scratch + (from.items == scratch ? ItemBytes(sort) : 0);
}

void SortByDigit(const RowSort& sort, SortRowsParameters p, std::byte* scratch,
                 const Launcher& launcher) {
  const Lines counts = DigitCounts(sort);
  std::byte* counted = scratch + 2 * ItemBytes(sort);
  p.digit_counts = reinterpret_cast<int64_t*>(counted);
  p.parts = MakeDivisor(counts.length / kDigits);
  const Grid grid = {.x = sort.rows * p.parts.value, .block = kRadixBlock};
  for (bool last = false; !last; p.digit_shift += kDigitBits) {
    last = p.digit_shift + kDigitBits >= sort.bits;
    p.from = p.to;
    p.to = RunsOf(sort.length, sort.length, last ? sort.k : sort.length);
    if (!last) p.to.items = OtherItems(sort, scratch, p.from);
    launcher.Launch("count_digits", CountDigitsKernel(), grid, p);
    LaunchScanOf(counts, {.exclusive = true}, DType::kInt64, counted, counted,
                 counted + ArrayBytes(counts.size(), 8), launcher);
    launcher.Launch("move_by_digit", MoveByDigitKernel(), grid, p);
  }
}

}  // namespace

size_t RowSort::scratch_bytes() const {
  const size_t items = SaturatingMul(ItemBytes(*this), 2);
  if (!SortsByDigit(*this)) return items;
  const Lines counts = DigitCounts(*this);
  return SaturatingAdd(items, ArrayBytes(counts.size(), 8) + ScanScratchBytes(counts));
}

void RowSort::Launch(const Launcher& launcher, const std::byte* x, std::byte* values,
                     int64_t* positions, std::byte* scratch) const {
  const size_t bytes = SizeOf(dtype);
  SortRowsParameters p = {.x = x,
                          .values = values,
                          .positions = positions,
                          .rows = rows,
                          .length = length,
                          .narrow_code = KeyCode<uint32_t>::For(dtype, {descending}),
                          .wide_code = KeyCode<uint64_t>::For(dtype, {descending}),
                          .guard = launcher.guard()};
  if (SortsByDigit(*this)) return SortByDigit(*this, p, scratch, launcher);
  // Where each round leaves few items, sorting those again takes fewer launches than merging.
  const bool shrinks = 4 * k <= LargeSortTile(bytes);
  do {
    p.from = p.to;
    const bool first = p.from.items == nullptr;
    const bool merges = !first && !shrinks;
    p.to = merges ? RunsOf(length, 2 * p.from.span, k)
                  : TilesOf(*this, first ? length : p.from.row_items);
    if (p.to.count.value > 1) p.to.items = OtherItems(*this, scratch, p.from);
    const int64_t runs = rows * p.to.count.value;
    if (merges) {
      p.parts = MakeDivisor(CeilDiv(p.to.kept, kMergeTile));
      launcher.Launch("merge_runs", MergeRowRunsKernel(bytes), {runs * p.parts.value}, p);
    } else {
      const auto tile = static_cast<int>(std::max<int64_t>(p.to.span, kSmallSortTile));
      p.team_shift = ShiftFor(p.to.span / kSortedByThread);
      p.selects = tile == p.to.span && Selects(tile, k);
      launcher.Launch("sort_tiles", SortTilesKernel(bytes, tile),
                      {.x = CeilDiv(runs, tile / p.to.span), .block = tile / kSortedByThread}, p);
    }
  } while (p.to.count.value > 1);
}

}  // namespace tensord::cuda
