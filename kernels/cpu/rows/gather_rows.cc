// GatherRows and PadSegments: each row of the output is some bytes of the input, then zeros.
#include <algorithm>
#include <atomic>

#include "kernels/cpu/indices.h"
#include "kernels/cpu/loops.h"
#include "kernels/cpu/rows/row_kernels.h"

namespace tensord::cpu {
namespace {

// What a row begins with.
using Prefix = absl::Span<const std::byte>;

// Pieces are whole rows, written by `write_rows`, unless a row is longer than a piece.
void WriteRows(
    const Context& context, const View& y, absl::FunctionRef<Prefix(int64_t row)> prefix,
    absl::FunctionRef<void(std::byte* to, int64_t begin, int64_t end, bool stream)> write_rows) {
  std::byte* to = context.data(y);
  const int64_t rows = y.shape[0];
  const int64_t row_bytes = y.shape[1] * ElementBytes(y.dtype);
  const int64_t piece_bytes = context.tuning.piece_bytes;
  const bool stream = context.ShouldStream(rows * row_bytes);
  if (row_bytes <= piece_bytes) {
    // However short a row is, reading it may cost a line.
    const int64_t grain = context.ItemsPerPiece(std::max(row_bytes, kLineBytes));
    context.ForEachRange(rows, grain, [&](int64_t begin, int64_t end) {
      write_rows(to + begin * row_bytes, begin, end, stream);
      FinishStreaming(stream);
    });
    return;
  }
  const int64_t pieces_per_row = DivideUp(row_bytes, piece_bytes);
  context.ForEachPiece(rows * pieces_per_row, [&](int64_t piece) {
    const int64_t row = piece / pieces_per_row;
    const int64_t begin = piece % pieces_per_row * piece_bytes;
    const int64_t end = std::min(row_bytes, begin + piece_bytes);
    const Prefix source = prefix(row);
    const int64_t middle = std::clamp<int64_t>(std::ssize(source), begin, end);
    const MoveLoops& loops = BestMoveLoops();
    std::byte* start = to + row * row_bytes;
    if (middle > begin) loops.copy(start + begin, source.data() + begin, middle - begin, stream);
    loops.zero(start + middle, end - middle, stream);
    FinishStreaming(stream);
  });
}

}  // namespace

std::optional<Fault> RunGatherRows(const Context& context, const Step& step, const GatherRows& op) {
  if (step.outputs[0].size() == 0) return CheckIds(context, step, op.padding);
  const Lookup lookup = LookupOf(context, step, op.padding);
  std::atomic<bool> bad_id = false;
  WriteRows(
      context, step.outputs[0],
      [&](int64_t row) {
        const int64_t id = lookup.ids[row];
        if (lookup.IsRow(id)) return Prefix(lookup.Row(id), lookup.row_bytes);
        if (!lookup.IsPadding(id)) bad_id = true;
        return Prefix();
      },
      [&](std::byte* to, int64_t begin, int64_t end, bool stream) {
        if (!bad_id && !BestMoveLoops().gather_rows(to, lookup, begin, end, stream)) bad_id = true;
      });
  return bad_id ? CheckIds(context, step, op.padding) : std::nullopt;
}

std::optional<Fault> RunPadSegments(const Context& context, const Step& step,
                                    const PadSegments& /*op*/) {
  if (auto fault = FirstBadOffset(context, step, PadSegments::kOffsets, false)) return fault;
  const View& x = step.inputs[PadSegments::kValues];
  const View& y = step.outputs[0];
  if (y.size() == 0 || context.stopped()) return std::nullopt;
  const int64_t element = ElementBytes(x.dtype);
  const Segments segments = {.values = context.data(x),
                             .value_bytes = x.size() * element,
                             .element_bytes = element,
                             .offsets = IndicesOf(context, step.inputs[PadSegments::kOffsets])};
  WriteRows(
      context, y,
      [&](int64_t row) {
        const int64_t start = segments.offsets[row];
        return Prefix(segments.values + start * element,
                      (segments.offsets[row + 1] - start) * element);
      },
      [&](std::byte* to, int64_t begin, int64_t end, bool stream) {
        BestMoveLoops().pad_rows(to, segments, begin, end, y.shape[1] * element, stream);
      });
  return std::nullopt;
}

}  // namespace tensord::cpu
