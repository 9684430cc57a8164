// What the quantised matrix products and convolutions share.
#ifndef TENSORD_KERNELS_OPS_QUANTIZED_SUMS_H_
#define TENSORD_KERNELS_OPS_QUANTIZED_SUMS_H_

#include "kernels/graph/args.h"
#include "kernels/graph/lower/map.h"
#include "kernels/graph/lower/views.h"
#include "kernels/tensor/error.h"

namespace tensord {

inline constexpr DTypeSet kByteTypes = {DType::kInt8, DType::kUInt8};

// The input `name`, which must have one element, with rank 0.
inline absl::StatusOr<View> SingleInput(Builder& b, const Args& args, std::string_view name) {
  const View& x = args.Input(name);
  if (x.size() == 1) return Reshape(b, x, {});
  return Invalid(name, " has shape ", FormatDims(x.shape), ", but must be a single number");
}

// x - zero_point, as int32.
inline View Centered(Builder& b, const View& x, const View& zero_point) {
  const View wide = Cast(b, x, DType::kInt32);
  return Sub(b, wide, Cast(b, zero_point, DType::kInt32));
}

// round(sums * factor) + zero_point, which saturates in the zero point's dtype. In float64, which
// holds every int32.
inline View Requantized(Builder& b, const View& sums, const View& factor, const View& zero_point) {
  const View wide = Cast(b, sums, DType::kFloat64);
  const View rounded = Apply(b, MapOp::kRound, {Mul(b, wide, Cast(b, factor, DType::kFloat64))});
  return Cast(b, Add(b, rounded, Cast(b, zero_point, DType::kFloat64)), zero_point.dtype);
}

}  // namespace tensord

#endif  // TENSORD_KERNELS_OPS_QUANTIZED_SUMS_H_
