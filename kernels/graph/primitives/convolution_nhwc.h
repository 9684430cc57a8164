#ifndef TENSORD_KERNELS_GRAPH_PRIMITIVES_CONVOLUTION_NHWC_H_
#define TENSORD_KERNELS_GRAPH_PRIMITIVES_CONVOLUTION_NHWC_H_

#include "kernels/graph/primitives/contraction.h"

namespace tensord {

// A Convolution over two axes, not transposed, with the channels last, as tensor cores read them.
// out = epilogue(the cross-correlation of x with w + bias + addend).
// Inputs: x [batch, height, width, channels]; w [filters, kernel..., channels / groups]; bias
// [filters]; and perhaps addend, like out. Outputs: out [batch, height, width, filters].
// The sums of half floats may be rounded to their dtype before the bias too.
struct ConvolutionNhwc : Convolution {
  static constexpr std::string_view kName = "convolution_nhwc";
  static constexpr DTypeSet kTypes = {DType::kFloat32, DType::kFloat16, DType::kBFloat16};
  static constexpr size_t kAddend = 3;
};

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_PRIMITIVES_CONVOLUTION_NHWC_H_
