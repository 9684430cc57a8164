#ifndef TENSORD_KERNELS_GRAPH_PRECISION_H_
#define TENSORD_KERNELS_GRAPH_PRECISION_H_

#include <cstdint>

namespace tensord {

// What the operands of float32 products and convolutions may be rounded to. Sums stay float32.
enum class Precision : uint8_t { kFloat32, kTf32, kBFloat16, kFloat16 };

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_PRECISION_H_
