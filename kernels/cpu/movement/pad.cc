// A Join that pads short rows with a constant. Part by part, its margins would be written an
// element or two at a time, all over the output. Here a stretch of the output is filled with the
// constant, and its rows are copied in while it is in the first cache.
#include <algorithm>
#include <array>
#include <cstring>

#include "kernels/cpu/loops.h"
#include "kernels/cpu/movement/kernels.h"

namespace tensord::cpu {
namespace {

constexpr int64_t kStretchBytes = 4096;
// The margins of longer rows cost little either way.
constexpr int64_t kLongestRowBytes = kStretchBytes / 2;

bool IsConstantLike(const View& part, const View& first) {
  for (int i = 0; i < part.rank(); ++i) {
    if (part.shape[i] != 1 && part.strides[i] != 0) return false;
  }
  return part.slot == first.slot && part.offset == first.offset;
}

bool PadsShortRows(const Step& step, const Join& op) {
  const View& x = step.inputs[0];
  const View& y = step.outputs[0];
  const int last = y.rank() - 1;
  if (last < 1 || step.inputs.size() < 2 || op.boxes[0].flipped != 0) return false;
  if (x.strides[last] != 1 || x.shape[last] == y.shape[last]) return false;
  // Each plane costs a call, and so should hold a few lines.
  if (x.shape[last - 1] * x.shape[last] * ElementBytes(y.dtype) < 4 * kLineBytes) return false;
  if (y.shape[last] * ElementBytes(y.dtype) > kLongestRowBytes) return false;
  return std::all_of(step.inputs.begin() + 1, step.inputs.end(),
                     [&](const View& part) { return IsConstantLike(part, step.inputs[1]); });
}

class Padder {
 public:
  Padder(const Context& context, const Step& step, const Join& op)
      : x_(step.inputs[0]),
        y_(step.outputs[0]),
        from_(context.data(x_)),
        to_(context.data(y_)),
        element_(ElementBytes(y_.dtype)),
        last_(y_.rank() - 1),
        row_bytes_(y_.shape[last_] * element_),
        stream_(context.ShouldStream(static_cast<int64_t>(y_.bytes()))) {
    int64_t corner = op.boxes[0].corner;
    for (int i = last_; i >= 0; corner /= y_.shape[i--]) before_[i] = corner % y_.shape[i];
    uint64_t word = 0;
    memcpy(&word, context.data(step.inputs[1]), element_);
    for (int64_t bytes = element_; bytes < 8; bytes *= 2) word |= word << (8 * bytes);
    pattern_.fill(word);
  }

  int64_t row_bytes() const { return row_bytes_; }

  void WriteRows(int64_t begin, int64_t end) const {
    alignas(kLineBytes) std::array<std::byte, kStretchBytes + kLineBytes> staged;
    // Only whole lines can be streamed, so the end of one stretch waits for the next.
    int64_t waiting = 0;
    for (const int64_t most = kStretchBytes / row_bytes_; begin < end; begin += most) {
      const int64_t rows = std::min(most, end - begin);
      const int64_t bytes = rows * row_bytes_;
      std::byte* to = to_ + begin * row_bytes_;
      std::byte* stretch = stream_ ? staged.data() + waiting : to;
      Fill(stretch, bytes);
      CopyRows(stretch, begin, begin + rows);
      if (!stream_) continue;
      const int64_t rest =
          begin + rows == end ? 0 : reinterpret_cast<intptr_t>(to + bytes) & (kLineBytes - 1);
      loops_.copy(to - waiting, staged.data(), waiting + bytes - rest, true);
      memcpy(staged.data(), stretch + bytes - rest, rest);
      waiting = rest;
    }
    FinishStreaming(stream_);
  }

 private:
  void Fill(std::byte* to, int64_t bytes) const {
    if (pattern_[0] == 0) return loops_.zero(to, bytes, false);
    const auto* line = reinterpret_cast<const std::byte*>(pattern_.data());
    loops_.copy_rows(to, kLineBytes, line, 0, bytes / kLineBytes, kLineBytes, false);
    memcpy(to + bytes - bytes % kLineBytes, line, bytes % kLineBytes);
  }

  // Copies x's part of these rows of the output, the first of which is at `to`, plane by plane.
  void CopyRows(std::byte* to, int64_t begin, int64_t end) const {
    const int down = last_ - 1;
    const int64_t height = y_.shape[down];
    for (int64_t plane = begin / height; plane * height < end; ++plane) {
      const int64_t top = plane * height + before_[down];
      const int64_t first = std::max(begin, top);
      const int64_t count = std::min(end, top + x_.shape[down]) - first;
      int64_t offset = (first - top) * x_.strides[down];
      bool inside = count > 0;
      for (int64_t i = down - 1, rest = plane; inside && i >= 0; rest /= y_.shape[i--]) {
        const int64_t position = rest % y_.shape[i] - before_[i];
        inside = position >= 0 && position < x_.shape[i];
        offset += position * x_.strides[i];
      }
      if (!inside) continue;
      // Memory would be idle while the stretch is written and the next one filled.
      for (int64_t at = 0; stream_ && at < count * row_bytes_; at += kLineBytes) {
        Prefetch(from_, offset * element_ + kStretchBytes + at);
      }
      loops_.copy_rows(to + (first - begin) * row_bytes_ + before_[last_] * element_, row_bytes_,
                       from_ + offset * element_, x_.strides[down] * element_, count,
                       x_.shape[last_] * element_, false);
    }
  }

  const MoveLoops& loops_ = BestMoveLoops();
  const View& x_;
  const View& y_;
  const std::byte* const from_;
  std::byte* const to_;
  const int64_t element_;
  const int last_;
  const int64_t row_bytes_;  // Of the output.
  const bool stream_;
  std::array<int64_t, kMaxRank> before_;  // Each axis's first margin.
  std::array<uint64_t, kLineBytes / 8> pattern_;
};

}  // namespace

bool TryPadRows(const Context& context, const Step& step, const Join& op) {
  if (!PadsShortRows(step, op)) return false;
  const Padder padder(context, step, op);
  const View& y = step.outputs[0];
  context.ForEachRange(y.size() / y.shape.back(), context.ItemsPerPiece(padder.row_bytes()),
                       [&](int64_t begin, int64_t end) { padder.WriteRows(begin, end); });
  return true;
}

}  // namespace tensord::cpu
