#ifndef TENSORD_KERNELS_GRAPH_PRIMITIVES_NORMALIZE_SUM_H_
#define TENSORD_KERNELS_GRAPH_PRIMITIVES_NORMALIZE_SUM_H_

#include "kernels/graph/primitives/reduction.h"

namespace tensord {

// What lies between two products of half floats in a transformer, whose residuals are float32:
// sum = x + residual, y = NormalizeRows(sum), and y rounded for the next product.
// Inputs: x [rows, length], a half float; residual [rows, length], scale [length] and perhaps bias
// [length], float32. `length` is a multiple of 4, up to kLongest.
// Outputs: y in x's dtype; then y as float32 if `gives_wide`; then the sum if `gives_sum`.
struct NormalizeSum {
  static constexpr std::string_view kName = "normalize_sum";
  static constexpr DTypeSet kTypes = {DType::kFloat16, DType::kBFloat16};
  static constexpr int64_t kLongest = 8192;
  static constexpr size_t kScale = 2, kBias = 3;

  NormalizeRows rows;  // Not kUnitLength.
  bool gives_wide = false;
  bool gives_sum = false;
};

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_PRIMITIVES_NORMALIZE_SUM_H_
