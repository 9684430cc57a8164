#ifndef TENSORD_KERNELS_GRAPH_PRIMITIVES_FOLD_OP_H_
#define TENSORD_KERNELS_GRAPH_PRIMITIVES_FOLD_OP_H_

#include <cstdint>

namespace tensord {

// How a reduction or a scan joins elements. Of nothing, kSum is 0, kMean NaN (0 for integers),
// kProduct 1, kMax the lowest value or -infinity, and kMin the opposite. NaN passes through all.
// On bools kMax is "any" and kMin "all".
enum class FoldOp : uint8_t { kSum, kMean, kProduct, kMax, kMin };

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_PRIMITIVES_FOLD_OP_H_
