// The primitives: the few operations that have kernels, and the contract that every back end keeps.
// Free of Abseil, so that CUDA sources can include it.
//
// Unless a primitive says otherwise, its operands are dense, aligned only to their element size,
// and do not overlap an output. Any operand may be empty. An index operand (ids, offsets) is int32
// or int64, and is a client's data: the kernel checks every entry, even when the output is empty,
// never reads or writes out of bounds, and reports the first bad one as a Fault. Offsets are
// reported before ids. After a fault the outputs hold anything.
#ifndef TENSORD_KERNELS_GRAPH_PRIMITIVE_H_
#define TENSORD_KERNELS_GRAPH_PRIMITIVE_H_

#include <cstdint>
#include <variant>

#include "kernels/graph/affine.h"

namespace tensord {

// Copies input i, which has any strides, to the dense output i of the same shape. The inputs share
// a slot and a dtype, as the parts of a split do, and none is empty.
struct StridedCopy {};

// ConvertElement on each element. Inputs: x. Outputs: y, of another dtype.
struct Convert {};

// The id that stands for no row. It need not lie inside the table.
struct Padding {
  bool enabled = false;
  int64_t id = 0;

  TENSORD_HOST_DEVICE bool Matches(int64_t other) const { return enabled && other == id; }
};

// y[i] = w[ids[i]], or zeros for the padding id. Any other id outside [0, rows) is a fault.
// Inputs: w [rows, width], ids [n]. Outputs: y [n, width].
struct GatherRows {
  static constexpr int kTable = 0, kIds = 1;

  Padding padding;
};

enum class Reduction : uint8_t { kSum, kMean, kMax };

// y[b] = the reduction of the rows w[ids[i]] for i in bag b, leaving out padding ids; zeros if no
// row is left. Ids are checked as in GatherRows, offsets with `exact_end`.
// Inputs: w [rows, width], not bool; ids [n]; then offsets [bags + 1] if `has_offsets`, else each
// bag has n / bags ids; then, if `has_weights` (kSum only), weights [n] of w's dtype, by which the
// rows are multiplied. Outputs: y [bags, width].
// Floats add in float32 or better and in blocks, so that a bag of millions stays accurate, in an
// order that does not depend on the number of threads. NaN passes through kMax. Integers add in 64
// bits, wrapping; kMean divides that sum, truncating; the result keeps the low bits.
struct GatherReduce {
  static constexpr int kTable = 0, kIds = 1, kOffsets = 2;

  Reduction reduction = Reduction::kSum;
  Padding padding;
  bool has_offsets = false;
  bool has_weights = false;

  int weights_input() const { return has_offsets ? 3 : 2; }
};

// y[i] = x[offsets[i] : offsets[i + 1]], cut or padded with zeros to `length`. Offsets are checked
// without `exact_end`. Inputs: x [n], offsets [rows + 1]. Outputs: y [rows, length].
struct PadSegments {
  static constexpr int kValues = 0, kOffsets = 1;
};

using Primitive = std::variant<StridedCopy, Convert, Affine, GatherRows, GatherReduce, PadSegments>;

// Whether entry `i` of `count` offsets into `total` things is a fault. `previous` is entry i - 1,
// and is ignored for the first.
TENSORD_HOST_DEVICE bool OffsetIsBad(int64_t i, int64_t count, int64_t value, int64_t previous,
                                     int64_t total, bool exact_end) {
  if (i == 0 ? value != 0 : value < previous) return true;
  return value > total || (exact_end && i == count - 1 && value != total);
}

// The first bad entry of an index operand.
struct Fault {
  int step = 0;
  int input = 0;  // Which of the step's inputs.
  int64_t position = 0;
  int64_t value = 0;
  int64_t previous = 0;  // For offsets: the entry before, or 0 for the first.

  bool operator==(const Fault&) const = default;
};

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_PRIMITIVE_H_
