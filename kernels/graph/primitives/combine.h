#ifndef TENSORD_KERNELS_GRAPH_PRIMITIVES_COMBINE_H_
#define TENSORD_KERNELS_GRAPH_PRIMITIVES_COMBINE_H_

#include <cstdint>

namespace tensord {

// How an update meets what is there. Updates apply in row-major order: for kSet the last wins.
enum class Combine : uint8_t { kSet, kAdd, kMul, kMax, kMin };

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_PRIMITIVES_COMBINE_H_
