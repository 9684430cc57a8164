// Primitives on rows that offsets cut into segments. They trust the offsets, [segments + 1], which
// start at 0, never fall, and end at the number of rows of the ragged operand.
#ifndef TENSORD_KERNELS_GRAPH_PRIMITIVES_RAGGED_H_
#define TENSORD_KERNELS_GRAPH_PRIMITIVES_RAGGED_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "kernels/graph/primitives/rows.h"

namespace tensord {

// What GatherReduce gives for the ids 0, 1, 2 and so on.
// Inputs: x [rows, width], ragged, not bool; offsets. Outputs: y [segments, width].
struct SegmentReduce {
  static constexpr std::string_view kName = "segment_reduce";
  static constexpr int kValues = 0, kOffsets = 1;

  Reduction reduction = Reduction::kSum;

  std::string Describe() const { return NameOf(reduction); }
};

// The softmax of each segment. One that holds a NaN or infinity, or only -infinity, is all NaN.
// Inputs: x [rows], ragged, float32; offsets. Outputs: y like x.
struct SegmentSoftmax {
  static constexpr std::string_view kName = "segment_softmax";
  static constexpr int kValues = 0, kOffsets = 1;
};

enum class SegmentMove : uint8_t {
  kPad,      // x is ragged. y has `length` rows for each segment: its own, and then filled ones.
  kUnpad,    // The inverse of that.
  kReverse,  // Both are ragged, and each segment runs backwards.
  kExpand,   // y is ragged, and each row of its segment i is row i of x.
};

// Each row of y is a row of x, or filled. Inputs: x [any, width]; offsets; for kPad, fill, one
// element of x's dtype. Outputs: y [any, width].
struct MoveSegments {
  static constexpr std::string_view kName = "move_segments";
  static constexpr int kValues = 0, kOffsets = 1, kFill = 2;

  SegmentMove move = SegmentMove::kPad;
  int64_t length = 0;  // For kPad and kUnpad. No segment is longer.

  // The row of x that `row` of y copies, or -1 for a filled one. It belongs to `segment`, whose
  // offsets are `begin` and `end`.
  TENSORD_HOST_DEVICE int64_t Source(int64_t row, int64_t segment, int64_t begin,
                                     int64_t end) const {
    if (move == SegmentMove::kExpand) return segment;
    if (move == SegmentMove::kReverse) return end - 1 - (row - begin);
    if (move == SegmentMove::kUnpad) return segment * length + (row - begin);
    const int64_t place = row - segment * length;
    return place < end - begin ? begin + place : -1;
  }

  std::string Describe() const {
    constexpr const char* kNames[] = {"pad", "unpad", "reverse", "expand"};
    return kNames[static_cast<int>(move)];
  }
};

// The segment that holds `row`, given that it is one of `low` to `high`. `offset(i)` is entry i.
template <typename Offset>
TENSORD_HOST_DEVICE int64_t SegmentOf(int64_t row, int64_t low, int64_t high, Offset offset) {
  while (low < high) {
    const int64_t middle = high - ((high - low) >> 1);
    if (offset(middle) <= row) {
      low = middle;
    } else {
      high = middle - 1;
    }
  }
  return low;
}

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_PRIMITIVES_RAGGED_H_
