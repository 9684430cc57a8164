// MoveSegments, SegmentSoftmax and QuantizeRows.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "kernels/cpu/indices.h"
#include "kernels/cpu/rows/row_kernels.h"
#include "kernels/cpu/rows/row_loops.h"

namespace tensord::cpu {
namespace {

// The segment that holds `row`, which is `from` or a later one; most often the next.
int64_t FindSegment(Indices offsets, int64_t row, int64_t from) {
  if (offsets[from + 1] > row) return from;
  if (offsets[from + 2] > row) return from + 1;
  return SegmentOf(row, from + 2, offsets.count - 2, [&](int64_t i) { return offsets[i]; });
}

class Mover {
 public:
  Mover(const Context& context, const Step& step, const MoveSegments& op)
      : op_(op),
        x_(context.data(step.inputs[MoveSegments::kValues])),
        y_(context.data(step.outputs[0])),
        offsets_(IndicesOf(context, step.inputs[MoveSegments::kOffsets])),
        row_bytes_(step.outputs[0].shape[1] * ElementBytes(step.outputs[0].dtype)),
        stream_(context.ShouldStream(step.outputs[0].shape[0] * row_bytes_)) {
    if (op.move != SegmentMove::kPad) return;
    const View& fill = step.inputs[MoveSegments::kFill];
    for (size_t at = 0; at < pattern_.size(); at += SizeOf(fill.dtype)) {
      std::memcpy(&pattern_[at], context.data(fill), SizeOf(fill.dtype));
    }
    fills_zeros_ = pattern_ == decltype(pattern_){};
  }

  int64_t row_bytes() const { return row_bytes_; }

  // Writes `bytes` of each row from `offset` on: whole rows, or part of one.
  void Write(int64_t row, int64_t end_row, int64_t offset, int64_t bytes) const {
    const bool pads = op_.move == SegmentMove::kPad;
    for (int64_t segment = pads ? row / op_.length : 0; row < end_row;) {
      if (!pads) segment = FindSegment(offsets_, row, segment);
      const int64_t begin = offsets_[segment];
      const int64_t end = offsets_[segment + 1];
      const int64_t source = op_.Source(row, segment, begin, end);
      std::byte* to = y_ + row * row_bytes_ + offset;
      const int64_t count = std::min(end_row, pads ? (segment + 1) * op_.length : end) - row;
      const int64_t copied = !pads ? count : (source < 0 ? 0 : std::min(count, end - source));
      if (copied != 0) Copy(to, x_ + source * row_bytes_ + offset, copied, bytes);
      if (copied != count) Fill(to + copied * bytes, (count - copied) * bytes);
      row += count;
      segment += pads ? 1 : 0;
    }
    FinishStreaming(stream_);
  }

 private:
  void Copy(std::byte* to, const std::byte* from, int64_t rows, int64_t bytes) const {
    if (op_.move == SegmentMove::kPad || op_.move == SegmentMove::kUnpad) {
      loops_.copy(to, from, rows * bytes, stream_);
    } else if (op_.move == SegmentMove::kExpand && !stream_ && bytes >= kLineBytes) {
      for (int64_t i = 0; i < rows; ++i) std::memcpy(to + i * bytes, from, bytes);
    } else {
      loops_.copy_rows(to, bytes, from, op_.move == SegmentMove::kReverse ? -bytes : 0, rows, bytes,
                       stream_);
    }
  }

  void Fill(std::byte* to, int64_t bytes) const {
    if (fills_zeros_) return loops_.zero(to, bytes, stream_);
    const int64_t lines = bytes / kLineBytes;
    loops_.copy_rows(to, kLineBytes, pattern_.data(), 0, lines, kLineBytes, stream_);
    std::memcpy(to + lines * kLineBytes, pattern_.data(), bytes % kLineBytes);
  }

  const MoveLoops& loops_ = BestMoveLoops();
  const MoveSegments op_;
  const std::byte* const x_;
  std::byte* const y_;
  const Indices offsets_;
  const int64_t row_bytes_;
  const bool stream_;
  std::array<std::byte, kLineBytes> pattern_{};
  bool fills_zeros_ = true;
};

// NaN passes.
Extremes Join(Extremes a, Extremes b) {
  if (std::isnan(b.lowest)) return b;
  return {std::min(a.lowest, b.lowest), std::max(a.highest, b.highest)};
}

// The sum of exp(x - shift) over some elements, where `shift` is the largest of them.
struct Mass {
  float shift = -INFINITY;
  double sum = 0;

  void Add(const Mass& other) {
    // Elements that are all -infinity weigh nothing beside any others.
    if (other.shift == -INFINITY) return;
    const float both = std::max(other.shift, shift);
    sum = sum * std::exp(double{shift} - both) + other.sum * std::exp(double{other.shift} - both);
    shift = both;
  }
};

// `context` has workers only if the segment is worth sharing out.
void LongSoftmax(const Context& context, float* y, const float* x, int64_t count) {
  constexpr int64_t kRunsInPiece = 8, kPiece = kRunsInPiece * kRunElements, kPiecesAtOnce = 256;
  const RowLoops& loops = BestRowLoops();
  Mass total;
  std::array<Mass, kPiecesAtOnce> masses;
  for (int64_t first = 0; first < count && !context.stopped(); first += kPiecesAtOnce * kPiece) {
    const int64_t pieces = std::min(kPiecesAtOnce, DivideUp(count - first, kPiece));
    context.ForEachPiece(pieces, [&](int64_t i) {
      const int64_t begin = first + i * kPiece;
      const int64_t end = std::min(count, begin + kPiece);
      Mass mass = {.shift = loops.extremes(x + begin, end - begin).highest};
      std::array<float, kRunElements> unused;
      for (int64_t at = begin; at < end; at += kRunElements) {
        mass.sum += loops.exponentials(unused.data(), x + at, std::min(kRunElements, end - at),
                                       mass.shift, 1);
      }
      masses[i] = mass;
    });
    for (int64_t i = 0; i < pieces; ++i) total.Add(masses[i]);
  }
  context.ForEachRange(count, kPiece, [&](int64_t begin, int64_t end) {
    loops.exponentials(y + begin, x + begin, end - begin, total.shift,
                       static_cast<float>(1 / total.sum));
  });
}

void QuantizeRow(const Context& context, int bits, uint8_t* to, const float* row, int64_t width) {
  const RowLoops& loops = BestRowLoops();
  const auto goes_on = [&](int64_t at) { return at < width && (at == 0 || !context.stopped()); };
  Extremes extremes = {0, 0};
  for (int64_t at = 0; goes_on(at); at += kRunElements) {
    const Extremes run = loops.extremes(row + at, std::min(kRunElements, width - at));
    extremes = at == 0 ? run : Join(extremes, run);
  }
  const RowCoding coding = CodingFor(bits, extremes.lowest, extremes.highest);
  std::array<uint8_t, kRunElements> codes;
  for (int64_t at = 0; goes_on(at); at += kRunElements) {
    const int64_t count = std::min(kRunElements, width - at);
    loops.quantize(bits == 8 ? to + at : codes.data(), row + at, count, coding);
    for (int64_t i = 0; bits == 4 && i < count; i += 2) {
      to[(at + i) / 2] = codes[i] | codes[i + 1] << 4;
    }
  }
  const uint64_t trailer = PackTrailer(bits, coding.scaling);
  std::memcpy(to + CodeBytes(bits, width), &trailer, TrailerBytes(bits));
}

}  // namespace

void RunMoveSegments(const Context& context, const Step& step, const MoveSegments& op) {
  const Mover mover(context, step, op);
  const int64_t rows = step.outputs[0].shape[0];
  const int64_t row_bytes = mover.row_bytes();
  // Whole lines, so that no piece begins within an element.
  const int64_t piece_bytes = DivideUp(context.tuning.piece_bytes, kLineBytes) * kLineBytes;
  if (row_bytes <= piece_bytes) {
    context.ForEachRange(
        rows, context.ItemsPerPiece(std::max<int64_t>(row_bytes, 4)),
        [&](int64_t begin, int64_t end) { mover.Write(begin, end, 0, row_bytes); });
    return;
  }
  const int64_t pieces_per_row = DivideUp(row_bytes, piece_bytes);
  context.ForEachPiece(rows * pieces_per_row, [&](int64_t piece) {
    const int64_t row = piece / pieces_per_row;
    const int64_t offset = piece % pieces_per_row * piece_bytes;
    mover.Write(row, row + 1, offset, std::min(piece_bytes, row_bytes - offset));
  });
}

void RunSegmentSoftmax(const Context& context, const Step& step, const SegmentSoftmax& /*op*/) {
  const auto* x = reinterpret_cast<const float*>(context.data(step.inputs[0]));
  auto* y = reinterpret_cast<float*>(context.data(step.outputs[0]));
  const Indices offsets = IndicesOf(context, step.inputs[SegmentSoftmax::kOffsets]);
  const int64_t count = step.outputs[0].size();
  const int64_t grain = context.ItemsPerPiece(8);
  const int64_t huge = std::max(8 * grain, kRunElements);
  const auto length = [&](int64_t segment) { return offsets[segment + 1] - offsets[segment]; };
  Context alone = context;
  alone.workers = nullptr;
  // A piece takes the segments that begin in it.
  context.ForEachRange(count, grain, [&](int64_t begin, int64_t end) {
    int64_t first = FindSegment(offsets, begin, 0);
    if (offsets[first] < begin) ++first;
    const int64_t last = FindSegment(offsets, end - 1, 0);
    while (first <= last) {
      int64_t next = first;
      while (next <= last && length(next) <= kRunElements) ++next;
      BestRowLoops().softmax(y, x, offsets, first, next);
      if (next <= last && length(next) <= huge) {
        LongSoftmax(alone, y + offsets[next], x + offsets[next], length(next));
      }
      first = next + 1;
    }
  });
  // Each huge segment holds one of these rows at least.
  for (int64_t row = huge; row < count && !context.stopped(); row += huge) {
    const int64_t segment = FindSegment(offsets, row, 0);
    if (length(segment) <= huge) continue;
    LongSoftmax(context, y + offsets[segment], x + offsets[segment], length(segment));
    row = offsets[segment + 1];
  }
}

void RunQuantizeRows(const Context& context, const Step& step, const QuantizeRows& op) {
  const View& w = step.inputs[0];
  const int64_t width = w.shape[1];
  const int64_t row_bytes = step.outputs[0].shape[1];
  const auto* from = reinterpret_cast<const float*>(context.data(w));
  auto* to = reinterpret_cast<uint8_t*>(context.data(step.outputs[0]));
  context.ForEachRange(
      w.shape[0], context.ItemsPerPiece(4 * width + kLineBytes), [&](int64_t begin, int64_t end) {
        for (int64_t r = begin; r < end; ++r) {
          QuantizeRow(context, op.bits, to + r * row_bytes, from + r * width, width);
        }
      });
}

}  // namespace tensord::cpu
