// The product of two blocks, on the calling thread and in vector registers.
#ifndef TENSORD_KERNELS_CPU_CONTRACTION_GEMM_H_
#define TENSORD_KERNELS_CPU_CONTRACTION_GEMM_H_

#include <cstddef>
#include <cstdint>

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
  int64_t m;
  int64_t n;
  int64_t k;
  Matrix<T> x;
  Matrix<T> y;
  T* out;
  int64_t out_stride;  // Between rows.
  bool accumulate = false;
};

inline constexpr size_t kGemmScratchBytes = size_t{128} << 10;

// `scratch` holds kGemmScratchBytes and is aligned to a cache line. It cannot be stopped, and does
// about 30 million float32 multiply-adds in a millisecond.
void Gemm(const BlockProduct<float>& product, std::byte* scratch);
void Gemm(const BlockProduct<double>& product, std::byte* scratch);
void Gemm(const BlockProduct<uint32_t>& product, std::byte* scratch);
void Gemm(const BlockProduct<uint64_t>& product, std::byte* scratch);

}  // namespace tensord::cpu

#endif  // TENSORD_KERNELS_CPU_CONTRACTION_GEMM_H_
