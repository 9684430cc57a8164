// Primitives that read rows or runs of elements by a client's ids and offsets, and check those as
// they go: every entry, even when the output is empty. They never read or write out of bounds, and
// report the first bad entry as a Fault, offsets before ids.
#ifndef TENSORD_KERNELS_GRAPH_PRIMITIVES_ROWS_H_
#define TENSORD_KERNELS_GRAPH_PRIMITIVES_ROWS_H_

#include <cstdint>
#include <optional>
#include <string>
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

// kSqrt is the sum over the square root of the count.
enum class Reduction : uint8_t { kSum, kMean, kMax, kMin, kSqrt };

TENSORD_HOST_DEVICE bool Compares(Reduction reduction) {
  return reduction == Reduction::kMax || reduction == Reduction::kMin;
}

inline const char* NameOf(Reduction reduction) {
  constexpr const char* kNames[] = {"sum", "mean", "max", "min", "sqrt"};
  return kNames[static_cast<int>(reduction)];
}

inline std::optional<Reduction> ReductionCalled(std::string_view name) {
  for (int i = 0; i <= static_cast<int>(Reduction::kSqrt); ++i) {
    if (name == NameOf(static_cast<Reduction>(i))) return static_cast<Reduction>(i);
  }
  return std::nullopt;
}

// Reverses the order of numbers, and is its own inverse: a minimum is the maximum of these.
template <typename T>
TENSORD_HOST_DEVICE T Reversed(T x) {
  if constexpr (kIsFloat<T>) {
    return -x;
  } else {
    return ~x;
  }
}

// y[b] = the reduction of the rows w[ids[i]] for i in bag b, leaving out padding ids; zeros if no
// row is left. Ids are checked as in GatherRows, offsets with `exact_end`.
// Inputs: w [rows, width], not bool; ids [n]; then offsets [bags + 1] if `has_offsets`, else each
// bag has n / bags ids; then, if `has_weights` (kSum only), weights [n] of y's dtype, by which the
// rows are multiplied. Outputs: y [bags, width], of w's dtype. With `bits`, w is laid out as
// in quantized_rows.h and y is float32.
// Floats add in float32 or better and in blocks, so that a bag of millions stays accurate, in an
// order that does not depend on the number of threads. NaN passes through kMax and kMin. Integers
// add in 64 bits, wrapping; kMean and kSqrt divide that sum, truncating; the result keeps the low
// bits.
struct GatherReduce {
  static constexpr std::string_view kName = "gather_reduce";
  static constexpr int kTable = 0, kIds = 1, kOffsets = 2;

  Reduction reduction = Reduction::kSum;
  Padding padding;
  bool has_offsets = false;
  bool has_weights = false;
  int bits = 0;                 // Or 8 or 4.
  bool padding_counts = false;  // A padding id is a row of zeros, rather than none.

  int weights_input() const { return has_offsets ? 3 : 2; }
  std::string Describe() const {
    return NameOf(reduction) + (bits != 0 ? ", " + std::to_string(bits) + " bits" : "");
  }
};

// y[i] = x[offsets[i] : offsets[i + 1]], cut or padded with zeros to `length`. Offsets are checked
// without `exact_end`. Inputs: x [n], offsets [rows + 1]. Outputs: y [rows, length].
struct PadSegments {
  static constexpr std::string_view kName = "pad_segments";
  static constexpr int kValues = 0, kOffsets = 1;
};

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_PRIMITIVES_ROWS_H_
