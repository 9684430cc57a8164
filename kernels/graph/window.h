// Where a sliding window stands, for convolution and pooling.
#ifndef TENSORD_KERNELS_GRAPH_WINDOW_H_
#define TENSORD_KERNELS_GRAPH_WINDOW_H_

#include "kernels/tensor/shape.h"

namespace tensord {

// Each list has one entry for each spatial axis. Output position o reads the input at
// o * stride - pad_before + k * dilation, for each k below `kernel`.
struct Window {
  Shape kernel;
  Shape strides;
  Shape dilations;
  Shape pads_before;
  Shape pads_after;
  Shape output;
};

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_WINDOW_H_
