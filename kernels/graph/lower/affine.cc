#include "kernels/graph/lower/affine.h"

#include <cmath>

#include "kernels/graph/lower/layout.h"

namespace tensord {
namespace {

// float32 arithmetic serves float32 only where it rounds no factor, and half floats wherever the
// factor is within its range.
bool FitsFloat32(double factor, DType dtype) {
  if (factor == 0 || !std::isfinite(factor)) return true;
  const auto narrow = static_cast<float>(factor);
  return dtype == DType::kFloat32 ? narrow == factor : std::isnormal(narrow);
}

}  // namespace

View ApplyAffine(Builder& b, const View& x, Affine op) {
  if (KeepsChannelsLast(x)) return FromChannelsLast(ApplyAffine(b, ToChannelsLast(x), op));
  const bool may_narrow = kFloatTypes.contains(x.dtype) && x.dtype != DType::kFloat64;
  op.wide = !may_narrow || !FitsFloat32(op.scale, x.dtype) || !FitsFloat32(op.bias, x.dtype) ||
            !FitsFloat32(op.alpha, x.dtype);
  View y = b.NewValue(x.dtype, x.shape);
  b.Emit({.primitive = op, .inputs = {Dense(b, x)}, .outputs = {y}, .overwritable = 1});
  return y;
}

}  // namespace tensord
