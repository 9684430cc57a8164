// The rewrites, in the order in which they run.
#ifndef TENSORD_KERNELS_REWRITE_RULES_H_
#define TENSORD_KERNELS_REWRITE_RULES_H_

#include "kernels/rewrite/editor.h"

namespace tensord {

// For every device.
void FoldBatchNorms(Editor& editor);

// For the CPU alone.
void PackConvolutions(Editor& editor);
void PackProducts(Editor& editor);

// For GPUs.
void JoinSiblingProducts(Editor& editor);
// Where the precision is a half float, products with constant weights compute in it.
void RoundProducts(Editor& editor);
// Puts the channels last, where tensor cores may convolve.
void TurnConvolutions(Editor& editor);

// What weights are packed as, under the editor's precision.
DType PanelType(const Editor& editor);

// How many panels hold this many columns.
int64_t PanelCount(int64_t columns);

// Writes float32 [k, n], whose strides are in elements, as panels of `dtype`.
void PackPanels(const float* from, int64_t k, int64_t n, int64_t k_stride, int64_t n_stride,
                DType dtype, std::byte* to);

}  // namespace tensord

#endif  // TENSORD_KERNELS_REWRITE_RULES_H_
