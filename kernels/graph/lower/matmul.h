// Contractions. Operands may have any strides.
#ifndef TENSORD_KERNELS_GRAPH_LOWER_MATMUL_H_
#define TENSORD_KERNELS_GRAPH_LOWER_MATMUL_H_

#include "kernels/graph/builder.h"
#include "kernels/graph/window.h"

namespace tensord {

// x [..., m, k] times y [..., k, n], of one numeric dtype and of rank 2 or more. The leading axes
// broadcast.
View MatMul(Builder& b, const View& x, const View& y);

// x [batch, channels, spatial...] with w [filters, channels / groups, kernel...] gives
// [batch, filters, window.output...].
View Convolve(Builder& b, const View& x, const View& w, const Window& window, int64_t groups);

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_LOWER_MATMUL_H_
