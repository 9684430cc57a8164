#include "kernels/cuda/kernels/launch_sort.h"

#include <algorithm>
#include <bit>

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

}  // namespace

// Two arrays, which take turns. The first round leaves the most items.
size_t RowSort::scratch_bytes() const {
  const SortedRuns runs = TilesOf(*this, length);
  return runs.count.value == 1 ? 0 : SaturatingMul(rows * runs.row_items, 4 * SizeOf(dtype));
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
  // Where each round leaves few items, sorting those again takes fewer launches than merging.
  const bool shrinks = 4 * k <= LargeSortTile(bytes);
  do {
    p.from = p.to;
    const bool first = p.from.items == nullptr;
    const bool merges = !first && !shrinks;
    p.to = merges ? RunsOf(length, 2 * p.from.span, k)
                  : TilesOf(*this, first ? length : p.from.row_items);
    if (p.to.count.value > 1) {
      p.to.items = scratch + (p.from.items == scratch ? scratch_bytes() / 2 : 0);
    }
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
