// The inner loop of a split or a join along short rows; ../loops.h says how such loops are built.
#ifndef TENSORD_KERNELS_CPU_MOVEMENT_ROWS_IN_TURN_H_
#define TENSORD_KERNELS_CPU_MOVEMENT_ROWS_IN_TURN_H_

#include <cstddef>
#include <cstdint>

#include "absl/types/span.h"

namespace tensord::cpu {

// One part's rows. Strides are in bytes.
struct PartRows {
  std::byte* to;
  int64_t to_stride;
  const std::byte* from;
  int64_t from_stride;
  int64_t bytes;  // Of a row: a cache line at least.
};

// Copies row `begin` of each part, then the next row of each, and so on. With `stream`, the rows
// that it writes are whole lines.
void CopyRowsInTurn(absl::Span<const PartRows> parts, int64_t begin, int64_t end, bool stream);

}  // namespace tensord::cpu

#endif  // TENSORD_KERNELS_CPU_MOVEMENT_ROWS_IN_TURN_H_
