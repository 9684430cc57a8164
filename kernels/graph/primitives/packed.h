// Products with weights that were laid out for the CPU when a program was loaded. Only the CPU has
// kernels for them. No input is empty.
#ifndef TENSORD_KERNELS_GRAPH_PRIMITIVES_PACKED_H_
#define TENSORD_KERNELS_GRAPH_PRIMITIVES_PACKED_H_

#include "kernels/graph/primitives/contraction.h"

namespace tensord {

// A matrix [k, n] in panels is [ceil(n / 16), k, 16], filled up with zeros. A row of a panel is a
// cache line of float32, which suits every vector width.
inline constexpr int64_t kPanelColumns = 16;
inline constexpr DTypeSet kPanelTypes = {DType::kFloat32, DType::kFloat16, DType::kBFloat16};

// out = epilogue(x y + bias + addend).
// Inputs: x [m, k]; y in panels, of one of kPanelTypes; then bias [n] if `has_bias`; then addend
// [m, n] if `has_addend`. Outputs: out [m, n]. All but y are float32. The rows of x and of the
// addend may lie any distance apart.
struct PackedProduct {
  static constexpr std::string_view kName = "packed_matmul";

  bool has_bias = false;
  bool has_addend = false;
  Epilogue epilogue = Epilogue::kNone;

  std::string Describe() const { return std::string(EpilogueName(epilogue)); }
};

// How far the magnitudes of two neighbours may add up, for their products with two unsigned bytes
// to fit 16 bits. Weights of 7 bits never exceed it.
inline constexpr int kMostPairMagnitude = 128;

// out = x y + bias, which wraps.
// Inputs: x [m, groups * g], either int16 with g = 2 or uint8 with g = 4; y [ceil(n / 16), groups,
// 16, g], int8: panels in which g rows take turns; perhaps bias [n], int32. Outputs: out [m, n],
// int32. With uint8, each aligned pair of y's elements keeps to kMostPairMagnitude.
struct PackedIntegerProduct {
  static constexpr std::string_view kName = "packed_integer_matmul";
};

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_PRIMITIVES_PACKED_H_
