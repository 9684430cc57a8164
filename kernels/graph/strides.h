#ifndef TENSORD_KERNELS_GRAPH_STRIDES_H_
#define TENSORD_KERNELS_GRAPH_STRIDES_H_

#include <optional>

#include "kernels/tensor/tensor.h"

namespace tensord {

// Strides that give x's elements, in order, the new shape of the same size; x is not empty. Goes
// from the last axis, through runs of x's axes that are evenly spaced.
inline std::optional<Shape> StridesFor(const View& x, Dims shape) {
  Shape strides(shape.size(), 0);
  int next = x.rank() - 1;
  int64_t left = 1;  // Of the present run.
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    while (left % shape[axis] != 0) {
      if (next < 0) return std::nullopt;
      if (x.shape[next] != 1) {
        if (left == 1) stride = x.strides[next];
        if (x.strides[next] != stride * left) return std::nullopt;
        left *= x.shape[next];
      }
      --next;
    }
    strides[axis] = stride;
    stride *= shape[axis];
    left /= shape[axis];
  }
  return strides;
}

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_STRIDES_H_
