// Shapes, and the one place where sizes are checked for overflow.
#ifndef TENSORD_KERNELS_TENSOR_SHAPE_H_
#define TENSORD_KERNELS_TENSOR_SHAPE_H_

#include <cstdint>
#include <string>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/tensor/dtype.h"

namespace tensord {

using Shape = absl::InlinedVector<int64_t, 5>;
using Dims = absl::Span<const int64_t>;

inline constexpr int kMaxRank = 16;

// The size of a dense tensor. Fails if a size is negative, the rank passes kMaxRank or the result
// passes 2^62. A shape that holds a zero is valid however large its other sizes are.
absl::StatusOr<size_t> CheckedByteSize(DType dtype, Dims shape);

// The functions below take shapes that CheckedByteSize has accepted.

inline int64_t NumElements(Dims shape) {
  uint64_t count = 1;  // Unsigned, since the sizes before a zero may overflow.
  for (const int64_t size : shape) count *= static_cast<uint64_t>(size);
  return static_cast<int64_t>(count);
}

inline size_t ByteSize(DType dtype, Dims shape) { return NumElements(shape) * SizeOf(dtype); }

// Row-major strides, in elements; all zero when there are no elements.
Shape DenseStrides(Dims shape);
bool IsDense(Dims shape, Dims strides);

// "[2,3]".
std::string FormatDims(Dims dims);
// The position of a flat element, as "[2,7]"; "" for a scalar.
std::string FormatPosition(Dims shape, int64_t flat);

// For totals that are compared with a limit: sticks at the largest value instead of wrapping.
inline size_t SaturatingAdd(size_t a, size_t b) { return a > SIZE_MAX - b ? SIZE_MAX : a + b; }
inline size_t SaturatingMul(size_t a, size_t b) {
  size_t product = 0;
  return __builtin_mul_overflow(a, b, &product) ? SIZE_MAX : product;
}

}  // namespace tensord

#endif  // TENSORD_KERNELS_TENSOR_SHAPE_H_
