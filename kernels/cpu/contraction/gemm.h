// The product of two blocks, on the calling thread and in vector registers.
#ifndef TENSORD_KERNELS_CPU_CONTRACTION_GEMM_H_
#define TENSORD_KERNELS_CPU_CONTRACTION_GEMM_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "absl/functional/function_ref.h"

namespace tensord::cpu {

// Strides are in elements, and may be anything; it is fast if one of them is 1.
template <typename T>
struct Matrix {
  const T* data;
  int64_t row_stride;
  int64_t column_stride;

  Matrix From(int64_t row, int64_t column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
  Matrix Transposed() const { return {data, column_stride, row_stride}; }
};

// out [m, n] = x [m, k] times y [k, n], or with `accumulate` out += that. No size is 0.
template <typename T>
struct BlockProduct {
  using Finish = absl::FunctionRef<void(T* corner, int64_t rows, int64_t columns)>;

  // Up to `depth` of the terms from `i` on, for up to `width` of the columns from `j` on.
  BlockProduct Part(int64_t i, int64_t depth, int64_t j, int64_t width) const {
    return {.m = m,
            .n = std::min(width, n - j),
            .k = std::min(depth, k - i),
            .x = x.From(0, i),
            .y = y.From(i, j),
            .out = out + j,
            .out_stride = out_stride,
            .accumulate = accumulate || i > 0,
            .finish = i + depth >= k ? finish : nullptr};
  }

  int64_t m;
  int64_t n;
  int64_t k;
  Matrix<T> x;
  Matrix<T> y;
  T* out;
  int64_t out_stride;  // Between rows.
  bool accumulate = false;
  // If not null, it is given each part of out once, when that is complete and still in the cache.
  const Finish* finish = nullptr;
};

inline constexpr size_t kGemmScratchBytes = size_t{128} << 10;
// Up to this many rows, a product is fastest with long rows of y.
inline constexpr int64_t kThinRows = 48;

// `scratch` holds kGemmScratchBytes and is aligned to a cache line. It cannot be stopped, and does
// about 40 million float32 multiply-adds in a millisecond.
void Gemm(const BlockProduct<float>& product, std::byte* scratch);
void Gemm(const BlockProduct<double>& product, std::byte* scratch);
void Gemm(const BlockProduct<uint32_t>& product, std::byte* scratch);
void Gemm(const BlockProduct<uint64_t>& product, std::byte* scratch);

}  // namespace tensord::cpu

#endif  // TENSORD_KERNELS_CPU_CONTRACTION_GEMM_H_
