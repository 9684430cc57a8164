// The vector loops that surround a product. Strides are in elements.
#ifndef TENSORD_KERNELS_CPU_CONTRACTION_BLOCK_LOOPS_H_
#define TENSORD_KERNELS_CPU_CONTRACTION_BLOCK_LOOPS_H_

#include <cstddef>
#include <cstdint>

#include "kernels/cpu/contraction/gemm.h"
#include "kernels/graph/primitives/contraction.h"

namespace tensord::cpu {

// Rows of adjacent elements, to be written.
template <typename T>
struct Block {
  T* data;
  int64_t stride;
  int64_t rows;
  int64_t columns;
};

// The most floats that any target's vector holds.
inline constexpr int64_t kMostLanes = 16;

struct BlockLoops {
  // Between float32 and a half float.
  void (*widen)(DType dtype, const std::byte* from, int64_t count, float* to);
  void (*narrow)(DType dtype, const float* from, int64_t count, std::byte* to);

  void (*copy)(const Matrix<float>& from, const Block<float>& to);
  // block = epilogue(alpha * block + addend). The addend's data may be null.
  void (*finish)(const Block<float>& block, float alpha, const Matrix<float>& addend,
                 Epilogue epilogue);

  // out[r, c] = bias + the sum of weights[t] * image[r * stride + c + offsets[t]]. It may read
  // kMostLanes elements further.
  void (*filter)(const float* image, int64_t stride, const float* weights, const int64_t* offsets,
                 int64_t taps, float bias, const Block<float>& out);
};

const BlockLoops& BestBlockLoops();

}  // namespace tensord::cpu

#endif  // TENSORD_KERNELS_CPU_CONTRACTION_BLOCK_LOOPS_H_
