// Sums of products. Half floats accumulate in float32 and round once, at the very end; integers
// wrap. The order of a sum is the back end's choice, so results agree only within rounding. No
// input is empty.
#ifndef TENSORD_KERNELS_GRAPH_PRIMITIVES_CONTRACTION_H_
#define TENSORD_KERNELS_GRAPH_PRIMITIVES_CONTRACTION_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/tensor/element.h"

namespace tensord {

// What is applied last to each result, as by the MapOp of that name: NaN passes through. Integers
// have only kNone.
enum class Epilogue : uint8_t { kNone, kRelu, kGelu, kGeluTanh, kSigmoid, kTanh };

constexpr std::string_view EpilogueName(Epilogue epilogue) {
  switch (epilogue) {
    case Epilogue::kRelu: return "relu";
    case Epilogue::kGelu: return "gelu";
    case Epilogue::kGeluTanh: return "gelu_tanh";
    case Epilogue::kSigmoid: return "sigmoid";
    case Epilogue::kTanh: return "tanh";
    case Epilogue::kNone: break;
  }
  return "";
}

inline constexpr DTypeSet kProductTypes = kFloatTypes | DTypeSet{DType::kInt32, DType::kInt64};
inline constexpr DTypeSet kConvolutionTypes = kFloatTypes | DTypeSet{DType::kInt32};

// out = epilogue(alpha * x y + addend), for each matrix of a batch.
// Inputs: x [batch..., m, k], y [batch..., k, n] and perhaps addend [batch..., m, n].
// Outputs: out [batch..., m, n]. All have one of kProductTypes and the same batch sizes.
//
// The inputs are strided. Any stride of a batch axis or of the addend may be 0: a bias has 1 for n
// and 0 for the rest. In x and in y one of the last two strides is 1, and the other is at least the
// size of the first's axis, as BLAS wants it. Batch axes are merged where the strides allow, so
// there is seldom more than one.
struct MatrixProduct {
  static constexpr std::string_view kName = "matmul";

  double alpha = 1;  // Always 1 for integers.
  Epilogue epilogue = Epilogue::kNone;
  bool allow_tf32 = false;  // Float32 inputs may be rounded to 11 bits.

  std::string Describe() const { return std::string(EpilogueName(epilogue)); }
};

// out = epilogue(the cross-correlation of x with w + bias).
// Inputs: x [batch, channels, spatial...], w [filters, channels / groups, kernel...] and perhaps
// bias [filters]. Outputs: out [batch, filters, spatial...]. All have one of kConvolutionTypes.
//
// Along each spatial axis, tap t joins position o of out with position
// o * stride - pad + t * dilation of x, which is zero outside its bounds. The padding at the far
// end is whatever the size of out implies.
//
// If `transposed`, w is [channels, filters / groups, kernel...], and x and out trade places in that
// rule. A pad may then be negative, and a position that no tap reaches has a sum of zero.
struct Convolution {
  static constexpr std::string_view kName = "convolution";

  // One entry for each spatial axis, of which there is at least one.
  std::vector<int64_t> strides;
  std::vector<int64_t> dilations;
  std::vector<int64_t> pads;
  int64_t groups = 1;
  bool transposed = false;
  Epilogue epilogue = Epilogue::kNone;
  bool allow_tf32 = false;  // As in MatrixProduct.

  std::string Describe() const {
    const std::string last(EpilogueName(epilogue));
    return !transposed ? last : last.empty() ? "transposed" : "transposed, " + last;
  }
};

// out[i, s] = x[i] w[ids[i, s]].
// Inputs: x [m, k]; w [groups, k, n], with strides as MatrixProduct's y; ids [m, picks], int64 and
// in range. Outputs: out [m, picks, n]. Floats only.
struct GroupedProduct {
  static constexpr std::string_view kName = "grouped_matmul";
};

// By elimination with partial pivoting. Inputs: x [batch, n, n], float64. Outputs: out [batch].
struct Determinant {
  static constexpr std::string_view kName = "determinant";
};

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_PRIMITIVES_CONTRACTION_H_
