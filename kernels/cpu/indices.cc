#include "kernels/cpu/indices.h"

#include <atomic>

namespace tensord::cpu {
namespace {

// A table this small stays in a core's own cache, where fetching ahead only costs instructions.
constexpr int64_t kCachedTableBytes = int64_t{256} << 10;
// How far ahead rows are fetched: enough to keep a core's whole queue of misses busy.
constexpr int64_t kAheadBytes = 4096;
constexpr int64_t kMostRowsAhead = 32;

}  // namespace

int64_t FindFirst(const Context& context, int64_t count,
                  absl::FunctionRef<int64_t(int64_t, int64_t)> find) {
  std::atomic<int64_t> first = count;
  context.ForEachRange(count, context.ItemsPerPiece(2), [&](int64_t begin, int64_t end) {
    int64_t known = first.load(std::memory_order_relaxed);
    if (known < begin) return;
    const int64_t found = find(begin, end);
    while (found < std::min(end, known) && !first.compare_exchange_weak(known, found)) {
    }
  });
  return first.load(std::memory_order_relaxed);
}

int64_t RowsAhead(int64_t rows, int64_t row_bytes) {
  if (rows * row_bytes <= kCachedTableBytes) return 0;
  return std::clamp<int64_t>(kAheadBytes / row_bytes, 4, kMostRowsAhead);
}

Lookup LookupOf(const Context& context, const Step& step, Padding padding) {
  const View& table = step.inputs[GatherRows::kTable];
  const int64_t row_bytes = table.shape[1] * ElementBytes(table.dtype);
  return {.table = context.data(table),
          .rows = table.shape[0],
          .row_bytes = row_bytes,
          .ids = IndicesOf(context, step.inputs[GatherRows::kIds]),
          .has_padding = padding.enabled,
          .padding = padding.enabled ? padding.id : -1,
          .ahead = RowsAhead(table.shape[0], row_bytes)};
}

std::optional<Fault> CheckIds(const Context& context, const Step& step, Padding padding) {
  const Indices ids = IndicesOf(context, step.inputs[GatherRows::kIds]);
  const int64_t rows = step.inputs[GatherRows::kTable].shape[0];
  const int64_t bad = FindFirst(context, ids.count, [&](int64_t begin, int64_t end) {
    int64_t i = begin;
    while (i < end && ((ids[i] >= 0 && ids[i] < rows) || padding.Matches(ids[i]))) ++i;
    return i;
  });
  if (bad == ids.count) return std::nullopt;
  return Fault{.input = GatherRows::kIds, .position = bad, .value = ids[bad]};
}

std::optional<Fault> FirstBadOffset(const Context& context, const Step& step, int input,
                                    bool exact_end) {
  return FirstBadOffset(context, step, input, step.inputs[input - 1].size(), exact_end);
}

std::optional<Fault> FirstBadOffset(const Context& context, const Step& step, int input,
                                    int64_t total, bool exact_end) {
  const Indices offsets = IndicesOf(context, step.inputs[input]);
  const auto previous = [&](int64_t i) { return i == 0 ? 0 : offsets[i - 1]; };
  const int64_t bad = FindFirst(context, offsets.count, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      if (OffsetIsBad(i, offsets.count, offsets[i], previous(i), total, exact_end)) return i;
      // The first and the last entry have rules of their own.
      const int64_t inner_end = std::min(end, offsets.count - 1);
      if (i == begin) i = BestMoveLoops().skip_good_offsets(offsets, i + 1, inner_end, total) - 1;
    }
    return end;
  });
  if (bad == offsets.count) return std::nullopt;
  return Fault{.input = input, .position = bad, .value = offsets[bad], .previous = previous(bad)};
}

}  // namespace tensord::cpu
