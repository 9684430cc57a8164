// Sliding windows over float32 images that lie as [batch, height, width, channels]. Only the CPU
// has a kernel for the convolution. No operand is empty.
#ifndef TENSORD_KERNELS_GRAPH_PRIMITIVES_CHANNELS_LAST_H_
#define TENSORD_KERNELS_GRAPH_PRIMITIVES_CHANNELS_LAST_H_

#include <cmath>
#include <string>

#include "kernels/graph/primitives/packed.h"
#include "kernels/graph/primitives/pooling.h"

namespace tensord {

// How a convolution's weights were packed, which decides how it is computed.
enum class Packing : uint8_t {
  // [groups, panels, taps * channels of a group, 16]: each group's matrix in panels.
  kDirect,
  // [taps, channels], float32. Each channel is a group with one filter.
  kDepthwise,
  // [terms, panels, channels, 16]: a matrix in panels for each term of winograd.h. For 3x3 kernels
  // with strides and dilations of 1, one group, and at least 16 channels.
  kWinograd2,
  kWinograd4,
};

// out = the cross-correlation of x with the weights + bias + addend, and then perhaps its ReLU.
// Inputs: x [batch, rows.size, columns.size, channels]; the packed weights; then bias [filters] if
// `has_bias`; then addend, like out, if `has_addend`.
// Outputs: out [batch, rows.count, columns.count, filters]. It may be the very memory of the
// addend, except by Winograd's method.
struct PackedConvolution {
  static constexpr std::string_view kName = "packed_convolution";

  Packing packing = Packing::kDirect;
  Slide rows;
  Slide columns;
  bool has_bias = false;
  bool has_addend = false;
  bool relu = false;
  float ceiling = INFINITY;  // What a ReLU gives at most.

  bool by_winograd() const { return packing >= Packing::kWinograd2; }

  std::string Describe() const {
    constexpr const char* kPackings[] = {"direct", "depthwise", "winograd 2x2", "winograd 4x4"};
    return std::string(kPackings[static_cast<int>(packing)]) + (has_addend ? ", add" : "") +
           (relu ? ", relu" : "") + (ceiling < INFINITY ? ", min" : "");
  }
};

// PoolWindows for each channel, whose `planes` is the batch.
// Inputs: x [batch, rows.size, columns.size, channels].
// Outputs: y [batch, rows.count, columns.count, channels].
struct PoolChannels {
  static constexpr std::string_view kName = "pool_channels";
  // It adds in plain float32, which would be too coarse for larger windows.
  static constexpr int64_t kMostTaps = 256;

  PoolWindows windows;
};

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_PRIMITIVES_CHANNELS_LAST_H_
