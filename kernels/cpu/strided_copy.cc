// StridedCopy. The parts of a split interleave in their source, so a piece copies the same fraction
// of each part in a group, and the source is read from memory once, in order.
#include <algorithm>
#include <array>
#include <numeric>

#include "absl/container/inlined_vector.h"
#include "kernels/cpu/first_kernels.h"
#include "kernels/cpu/loops.h"

namespace tensord::cpu {
namespace {

constexpr int64_t kPartsPerGroup = 32;
// How many turns each part of a group takes within one piece.
constexpr int64_t kTurnsPerPiece = 4;

// A part as runs of contiguous bytes, with the axes that can be merged merged.
class Part {
 public:
  void Set(const Context& context, const View& from, const View& to) {
    from_ = context.data(from);
    to_ = context.data(to);
    const int64_t element = ElementBytes(from.dtype);
    bytes_ = from.size() * element;
    run_ = element;
    rank_ = 0;
    for (int axis = from.rank() - 1; axis >= 0; --axis) {
      const int64_t size = from.shape[axis];
      if (size == 1) continue;
      const int64_t stride = from.strides[axis] * element;
      if (rank_ == 0 && stride == run_) {
        run_ *= size;
      } else if (rank_ > 0 && stride == axes_[rank_ - 1].stride * axes_[rank_ - 1].size) {
        axes_[rank_ - 1].size *= size;
      } else {
        axes_[rank_++] = {.size = size, .stride = stride};
      }
    }
    if (rank_ == 0) axes_[rank_++] = {.size = 1, .stride = 0};
  }

  // Cuts the output into `count` slices, at whole lines, and at whole runs if those are short.
  void Slice(int64_t count) {
    slice_ = bytes_;
    if (count == 1) return;
    const int64_t unit = run_ < 16 * kLineBytes ? std::lcm(run_, kLineBytes) : kLineBytes;
    slice_ = DivideUp(DivideUp(bytes_, count), unit) * unit;
  }

  void CopySlice(const MoveLoops& loops, int64_t index, bool stream) const {
    int64_t at = index * slice_;
    const int64_t end = std::min(bytes_, at + slice_);
    if (at >= end) return;
    Position position;
    const std::byte* from = Locate(at == 0 ? 0 : at / run_, position);
    for (int64_t within = at == 0 ? 0 : at % run_; at < end; within = 0) {
      int64_t runs = 1;
      if (within != 0 || end - at < run_) {
        const int64_t bytes = std::min(run_ - within, end - at);
        loops.copy(to_ + at, from + within, bytes, stream);
        at += bytes;
      } else {
        runs = axes_[0].size - position[0];
        if (runs * run_ > end - at) runs = (end - at) / run_;
        loops.copy_rows(to_ + at, from, axes_[0].stride, runs, run_, stream);
        at += runs * run_;
      }
      if (at < end) from += Advance(runs, position);
    }
  }

 private:
  struct Axis {
    int64_t size;
    int64_t stride;  // In bytes.
  };
  using Position = std::array<int64_t, kMaxRank>;

  const std::byte* Locate(int64_t run, Position& position) const {
    const std::byte* from = from_;
    for (int i = 0; i < rank_; ++i) {
      position[i] = run < axes_[i].size ? run : run % axes_[i].size;
      run = run < axes_[i].size ? 0 : run / axes_[i].size;
      from += position[i] * axes_[i].stride;
    }
    return from;
  }

  // Moves on by `runs`, at most to the end of the first axis. Returns how far the source moves.
  int64_t Advance(int64_t runs, Position& position) const {
    int64_t bytes = 0;
    for (int i = 0; i < rank_; ++i, runs = 1) {
      position[i] += runs;
      bytes += runs * axes_[i].stride;
      if (position[i] < axes_[i].size) break;
      position[i] = 0;
      bytes -= axes_[i].size * axes_[i].stride;
    }
    return bytes;
  }

  // Set by Set and Slice: a group's array of parts is too large to clear for a tiny copy.
  const std::byte* from_;
  std::byte* to_;
  int64_t bytes_;
  int64_t run_;
  int64_t slice_;
  int rank_;
  std::array<Axis, kMaxRank> axes_;  // Innermost first.
};

}  // namespace

std::optional<Fault> Run(const Context& context, const Step& step, const StridedCopy& /*op*/) {
  const auto parts = std::ssize(step.inputs);
  const auto group_size = [&](int64_t first) { return std::min(kPartsPerGroup, parts - first); };

  // Where each group's pieces begin, and then where the last group's end.
  absl::InlinedVector<int64_t, 4> starts = {0};
  int64_t total_bytes = 0;
  for (int64_t first = 0; first < parts; first += kPartsPerGroup) {
    int64_t bytes = 0;
    for (int64_t i = 0; i < group_size(first); ++i) {
      bytes += static_cast<int64_t>(step.outputs[first + i].bytes());
    }
    starts.push_back(starts.back() + DivideUp(bytes, context.tuning.piece_bytes));
    total_bytes += bytes;
  }

  const bool stream = context.ShouldStream(total_bytes);
  const MoveLoops& loops = BestMoveLoops();
  context.ForEachPiece(starts.back(), [&](int64_t piece) {
    const auto group = std::ranges::upper_bound(starts, piece) - 1;
    const int64_t first = (group - starts.begin()) * kPartsPerGroup;
    const int64_t size = group_size(first);
    const int64_t pieces = group[1] - group[0];
    const int64_t turns = pieces > 1 && size > 1 ? kTurnsPerPiece : 1;
    std::array<Part, kPartsPerGroup> members;
    for (int64_t i = 0; i < size; ++i) {
      members[i].Set(context, step.inputs[first + i], step.outputs[first + i]);
      members[i].Slice(pieces * turns);
    }
    for (int64_t turn = 0; turn < turns; ++turn) {
      const int64_t slice = (piece - group[0]) * turns + turn;
      for (int64_t i = 0; i < size; ++i) members[i].CopySlice(loops, slice, stream);
    }
    FinishStreaming(stream);
  });
  return std::nullopt;
}

}  // namespace tensord::cpu
