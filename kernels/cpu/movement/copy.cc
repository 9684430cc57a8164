// StridedCopy and Join. The parts of a split interleave in their source, and those of a join in
// their target. So a piece copies the same fraction of each part in a group, and that tensor passes
// through the cache once, in order.
#include <algorithm>
#include <array>

#include "absl/container/inlined_vector.h"
#include "kernels/cpu/loops.h"
#include "kernels/cpu/movement/box_copy.h"
#include "kernels/cpu/movement/kernels.h"

namespace tensord::cpu {
namespace {

constexpr int64_t kPartsPerGroup = 32;
// How many turns each part of a group takes within one piece.
constexpr int64_t kTurnsPerPiece = 4;

// Neighbouring parts, and the pieces that copy them.
struct Group {
  int64_t first = 0;
  int64_t size = 0;
  int64_t bytes = 0;
  int64_t first_piece = 0;
};

// A few parts of as many rows go row by row, which reads or writes their tensor strictly in order.
// Returns false, and copies nothing, for any others.
bool CopyInTurn(absl::Span<const BoxCopy> boxes, int64_t piece, int64_t pieces, bool stream) {
  // The processor follows only so many streams.
  constexpr size_t kMostParts = 8;
  const int64_t rows = boxes[0].row_count();
  if (boxes.size() < 2 || boxes.size() > kMostParts || rows < pieces) return false;
  std::array<PartRows, kMostParts> parts;
  for (size_t i = 0; i < boxes.size(); ++i) {
    const PartRows& part = parts[i] = boxes[i].rows();
    if (boxes[i].row_count() != rows || part.bytes < kLineBytes) return false;
    // Streamed turns of only a line or two are slower than slices.
    const int64_t alignment = reinterpret_cast<intptr_t>(part.to) | part.to_stride | part.bytes;
    if (stream && (alignment % kLineBytes != 0 || part.bytes < 4 * kLineBytes)) return false;
  }
  const int64_t share = DivideUp(rows, pieces);
  CopyRowsInTurn({parts.data(), boxes.size()}, piece * share, std::min(rows, (piece + 1) * share),
                 stream);
  return true;
}

void CopyInSlices(absl::Span<BoxCopy> boxes, int64_t piece, int64_t pieces, bool stream) {
  const int64_t turns = pieces > 1 && boxes.size() > 1 ? kTurnsPerPiece : 1;
  for (BoxCopy& box : boxes) box.Slice(pieces * turns);
  for (int64_t turn = 0; turn < turns; ++turn) {
    for (const BoxCopy& box : boxes) box.CopySlice(piece * turns + turn, stream);
  }
}

void CopyParts(const Context& context, const Views& parts,
               absl::FunctionRef<void(int64_t part, BoxCopy& box)> set) {
  const int64_t piece_bytes = context.tuning.piece_bytes;
  int64_t total_bytes = 0;
  for (const View& part : parts) total_bytes += static_cast<int64_t>(part.bytes());
  const bool stream = context.ShouldStream(total_bytes);

  absl::InlinedVector<Group, 4> groups;
  bool open = false;  // Whether the last group takes another part.
  for (int64_t i = 0; i < std::ssize(parts); ++i) {
    BoxCopy box;
    set(i, box);
    if (box.transposes()) {
      if (context.stopped()) return;
      box.CopyTiles(context, stream);
      open = false;
    } else if (total_bytes <= piece_bytes && !stream) {
      box.CopySlice(0, false);
    } else {
      // A part with long runs shares few lines with others, and goes faster alone.
      const bool alone = box.run() >= piece_bytes / 4;
      if (alone || !open) groups.push_back({.first = i});
      groups.back().bytes += box.bytes();
      open = ++groups.back().size < kPartsPerGroup && !alone;
    }
  }

  int64_t all_pieces = 0;
  for (Group& group : groups) {
    group.first_piece = all_pieces;
    all_pieces += DivideUp(group.bytes, piece_bytes);
  }
  context.ForEachPiece(all_pieces, [&](int64_t piece) {
    const Group& group = *(std::ranges::upper_bound(groups, piece, {}, &Group::first_piece) - 1);
    const int64_t pieces = DivideUp(group.bytes, piece_bytes);
    std::array<BoxCopy, kPartsPerGroup> room;
    const absl::Span<BoxCopy> boxes(room.data(), group.size);
    for (int64_t i = 0; i < group.size; ++i) set(group.first + i, boxes[i]);
    piece -= group.first_piece;
    if (!CopyInTurn(boxes, piece, pieces, stream)) CopyInSlices(boxes, piece, pieces, stream);
    FinishStreaming(stream);
  });
}

}  // namespace

void RunStridedCopy(const Context& context, const Step& step, const StridedCopy& /*op*/) {
  CopyParts(context, step.inputs, [&](int64_t i, BoxCopy& box) {
    const View& y = step.outputs[i];
    box.Set(context, step.inputs[i], 0, context.data(y), y.strides);
  });
}

void RunJoin(const Context& context, const Step& step, const Join& op) {
  if (TryPadRows(context, step, op)) return;
  const View& y = step.outputs[0];
  CopyParts(context, step.inputs, [&](int64_t i, BoxCopy& box) {
    box.Set(context, step.inputs[i], op.boxes[i].flipped,
            context.data(y) + op.boxes[i].corner * ElementBytes(y.dtype), y.strides);
  });
}

}  // namespace tensord::cpu
