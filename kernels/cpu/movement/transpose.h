#ifndef TENSORD_KERNELS_CPU_MOVEMENT_TRANSPOSE_H_
#define TENSORD_KERNELS_CPU_MOVEMENT_TRANSPOSE_H_

#include <cstddef>
#include <cstdint>

namespace tensord::cpu {

// The largest block that a TransposeLoop moves at once.
constexpr int64_t TransposeRows(int64_t word_bytes) { return 32 / word_bytes; }
constexpr int64_t TransposeColumns(int64_t word_bytes) { return 16 / word_bytes; }

// Word c of row r of `from` becomes word r of row c of `to`, by way of vector registers. There are
// TransposeRows and TransposeColumns at least. Strides are in bytes, and nothing need be aligned.
using TransposeLoop = void (*)(std::byte* to, int64_t to_stride, const std::byte* from,
                               int64_t from_stride, int64_t rows, int64_t columns);

// For words of 1, 2, 4 or 8 bytes.
TransposeLoop BestTransposeLoop(int64_t word_bytes);

}  // namespace tensord::cpu

#endif  // TENSORD_KERNELS_CPU_MOVEMENT_TRANSPOSE_H_
