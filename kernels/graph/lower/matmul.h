// Contractions. Operands may have any strides.
#ifndef TENSORD_KERNELS_GRAPH_LOWER_MATMUL_H_
#define TENSORD_KERNELS_GRAPH_LOWER_MATMUL_H_

#include <optional>

#include "kernels/graph/builder.h"
#include "kernels/graph/window.h"

namespace tensord {

// x [..., m, k] times y [..., k, n], of one numeric dtype and of rank 2 or more. The leading axes
// broadcast.
View MatMul(Builder& b, const View& x, const View& y);

// alpha * x y + addend, for floats, with one rounding. `addend` broadcasts to the product's shape.
View ScaledMatMul(Builder& b, const View& x, const View& y, double alpha,
                  const std::optional<View>& addend);

// x [m, k] times, for each of ids [m, picks], that matrix of w [groups, k, n], which gives
// [m, picks, n]. For floats. The ids are in range.
View GroupedMatMul(Builder& b, const View& x, const View& w, const View& ids);

// x [batch, channels, spatial...] with w [filters, channels / groups, kernel...] gives
// [batch, filters, window.output...]. For floats and int32. `bias` is [filters].
View Convolve(Builder& b, const View& x, const View& w, const Window& window, int64_t groups,
              const std::optional<View>& bias = std::nullopt);

// The same with w [channels, filters / groups, kernel...], where the window slides over the result
// and stands once for each position of x. Its pads may be negative.
View ConvolveTransposed(Builder& b, const View& x, const View& w, const Window& window,
                        int64_t groups, const std::optional<View>& bias = std::nullopt);

// The Step::work_bytes of this many multiply-adds, and of moving the step's operands.
size_t ContractionWork(const Step& step, size_t multiply_adds);

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_LOWER_MATMUL_H_
