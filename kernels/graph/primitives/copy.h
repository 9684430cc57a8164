#ifndef TENSORD_KERNELS_GRAPH_PRIMITIVES_COPY_H_
#define TENSORD_KERNELS_GRAPH_PRIMITIVES_COPY_H_

#include <string_view>

namespace tensord {

// Copies input i, which has any strides, to the dense output i of the same shape. The inputs share
// a slot and a dtype, as the parts of a split do, and none is empty.
struct StridedCopy {
  static constexpr std::string_view kName = "strided_copy";
};

// ConvertElement on each element. Inputs: x. Outputs: y, of another dtype.
struct Convert {
  static constexpr std::string_view kName = "convert";
};

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_PRIMITIVES_COPY_H_
