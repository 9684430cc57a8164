// Rearranging. Only the functions that say so may add a step. Axes count from 0 and are in range,
// as the caller has checked; that holds for all of lower/.
#ifndef TENSORD_KERNELS_GRAPH_LOWER_VIEWS_H_
#define TENSORD_KERNELS_GRAPH_LOWER_VIEWS_H_

#include <optional>

#include "kernels/graph/builder.h"

namespace tensord {

// x itself if it is dense, with row-major strides; else a copy.
View Dense(Builder& b, const View& x);

// Copies only if strides cannot express it. One size may be -1, for the rest (0 if the others hold
// a zero). Fails if the number of elements differs.
View Reshape(Builder& b, const View& x, Dims shape);
// The axes from `begin` to before `end` as one, which is 1 if there are none. May copy.
View MergeAxes(Builder& b, const View& x, int begin, int end);

// Axis i of the result is axis order[i] of x.
View Permute(const View& x, Dims order);
View SwapAxes(View x, int first, int second);
View MoveAxis(View x, int from, int to);

// `size` elements of an axis, from `start`, every `step` (1 or more).
View SliceView(View x, int axis, int64_t start, int64_t size, int64_t step = 1);
// One position of an axis, without that axis.
View Select(const View& x, int axis, int64_t position);
// A new axis of size 1, before `axis`. Fails past kMaxRank.
View Unsqueeze(Builder& b, View x, int axis);

// NumPy's rule; nullopt if they do not fit.
std::optional<Shape> BroadcastShapes(Dims first, Dims second);
// With strides of 0. Fails if x does not fit `shape`, or that overflows.
View BroadcastTo(Builder& b, const View& x, Dims shape);

// The product of the sizes from `begin` to before `end`; at most INT64_MAX, which only an empty
// tensor's can pass.
int64_t Product(Dims shape, int begin, int end);

// An empty or zero-filled tensor costs no step until something needs it dense.
inline View Full(Builder& b, DType dtype, Dims shape, double value) {
  return BroadcastTo(b, b.AddScalar(dtype, value), shape);
}

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_LOWER_VIEWS_H_
