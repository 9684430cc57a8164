// Primitives that only check a client's data. They have no outputs. No step after a fault runs, so
// a kernel may trust indices that one of these has passed.
#ifndef TENSORD_KERNELS_GRAPH_PRIMITIVES_CHECK_H_
#define TENSORD_KERNELS_GRAPH_PRIMITIVES_CHECK_H_

#include <cstdint>
#include <string_view>

#include "kernels/tensor/element.h"

namespace tensord {

// Inputs: x, int32 or int64. The first element that is not Allowed is a fault.
struct CheckRange {
  static constexpr std::string_view kName = "check_range";

  int64_t lowest = 0;
  int64_t highest = 0;
  // One value that is judged the other way round: a divisor of zero, or an id to be ignored.
  bool has_exception = false;
  int64_t exception = 0;

  TENSORD_HOST_DEVICE bool Allows(int64_t value) const {
    return (value >= lowest && value <= highest) != (has_exception && value == exception);
  }
};

// Inputs: offsets, int32 or int64. The first entry for which OffsetIsBad is a fault.
struct CheckOffsets {
  static constexpr std::string_view kName = "check_offsets";

  int64_t total = 0;
  bool exact_end = true;
};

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

#endif  // TENSORD_KERNELS_GRAPH_PRIMITIVES_CHECK_H_
