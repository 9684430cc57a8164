// Primitives that read rows or runs of elements by a client's ids and offsets, and check those as
// they go: every entry, even when the output is empty. They never read or write out of bounds, and
// report the first bad entry as a Fault, offsets before ids.
#ifndef TENSORD_KERNELS_GRAPH_PRIMITIVES_ROWS_H_
#define TENSORD_KERNELS_GRAPH_PRIMITIVES_ROWS_H_

#include <cstdint>
#include <string_view>

#include "kernels/graph/primitives/check.h"

namespace tensord {

// The id that stands for no row. It need not lie inside the table.
struct Padding {
  bool enabled = false;
  int64_t id = 0;

  TENSORD_HOST_DEVICE bool Matches(int64_t other) const { return enabled && other == id; }
};

// y[i] = w[ids[i]], or zeros for the padding id. Any other id outside [0, rows) is a fault.
// Inputs: w [rows, width], ids [n]. Outputs: y [n, width].
struct GatherRows {
  static constexpr std::string_view kName = "gather_rows";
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
  static constexpr std::string_view kName = "gather_reduce";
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
  static constexpr std::string_view kName = "pad_segments";
  static constexpr int kValues = 0, kOffsets = 1;
};

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_PRIMITIVES_ROWS_H_
