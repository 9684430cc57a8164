// The parameters of the attention kernels. Free of Abseil. Strides are in elements.
//
// All of them walk the keys once. Each query keeps its largest score so far, and sums that are
// relative to it, which are scaled down whenever a larger one comes.
#ifndef TENSORD_KERNELS_CUDA_KERNELS_ATTENTION_PARAMETERS_H_
#define TENSORD_KERNELS_CUDA_KERNELS_ATTENTION_PARAMETERS_H_

#include "kernels/cuda/kernels/parameters.h"
#include "kernels/graph/primitives/attention.h"

namespace tensord::cuda {

// The most of the values' width that a block takes.
inline constexpr int kAttentionWidth = 128;

// Heads that share their keys are a group, whose row r is query r / heads of head r % heads.
struct AttentionParameters {
  struct Operand {
    const std::byte* data;
    int64_t strides[4];
    bool in_quads;  // Whether four neighbouring keys' elements are one aligned access.
  };

  Attention op;
  Operand q;
  Operand k;
  Operand v;
  Operand bias;  // The mask, if it holds numbers; else its data is null.
  Operand kept;  // The filter, or the mask if it holds bools; likewise.
  const int64_t* lengths;
  std::byte* out;
  int64_t out_strides[3];
  int64_t queries;
  int64_t keys;
  int64_t depth;
  int64_t width;
  int64_t groups;  // In the whole batch.
  Divisor heads;   // Of one group.
  Divisor kv_heads;
  Divisor across;  // How many blocks share the width.
  DType dtype;
  DType bias_dtype;
  Guard guard;
};

// A block of kBlock threads takes kProductTile rows.
const void* PlainAttentionKernel();

// For these two, the rows of q, k, v and out are aligned, and there is no soft cap.
inline constexpr int kTiledAttentionBlock = 128;
inline constexpr int kTiledAttentionRows = 64;

// Multiplies in float32. Rows are made of quads of elements.
const void* FloatAttentionKernel(int64_t width);

// Multiplies half floats on the tensor cores. Rows are made of widest words, and `size`, the larger
// of the depth and the width, is at most kAttentionWidth.
const void* HalfAttentionKernel(DType dtype, int64_t size);

// A block of kBlock threads takes one row, and one piece of its keys. Rows are made of up to 32
// widest words. With several pieces, a second kernel joins what the first leaves in `partials`.
struct RowAttentionParameters {
  AttentionParameters all;
  Divisor rows;  // Of one group.
  Divisor pieces;
  int64_t piece_keys;
  int team;         // The threads that share a key: a power of two.
  float* partials;  // [rows in all, pieces, kPartialHead + width]
};
inline constexpr int kPartialHead = 2;  // The largest score, and the total of the weights.
const void* RowAttentionKernel(DType dtype);
const void* JoinAttentionKernel();

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_KERNELS_ATTENTION_PARAMETERS_H_
