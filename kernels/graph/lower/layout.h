// Operators see an image as [batch, channels, height, width], whatever its strides. A loaded
// program's convolutions put the channels last in memory, and what reads their results keeps them
// there.
#ifndef TENSORD_KERNELS_GRAPH_LOWER_LAYOUT_H_
#define TENSORD_KERNELS_GRAPH_LOWER_LAYOUT_H_

#include "kernels/graph/lower/views.h"

namespace tensord {

// The same image with its axes as [batch, height, width, channels], and back.
inline View ToChannelsLast(const View& x) { return Permute(x, {0, 2, 3, 1}); }
inline View FromChannelsLast(const View& x) { return Permute(x, {0, 3, 1, 2}); }

// Whether x lies so, and what is made of it should too.
inline bool KeepsChannelsLast(const View& x) {
  return x.rank() == 4 && x.strides[1] == 1 && !x.dense() && ToChannelsLast(x).dense();
}

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_LOWER_LAYOUT_H_
