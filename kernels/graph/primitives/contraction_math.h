// The arithmetic of contraction.h that both back ends do one element at a time.
#ifndef TENSORD_KERNELS_GRAPH_PRIMITIVES_CONTRACTION_MATH_H_
#define TENSORD_KERNELS_GRAPH_PRIMITIVES_CONTRACTION_MATH_H_

#include "kernels/graph/primitives/contraction.h"
#include "kernels/graph/primitives/map_math.h"

namespace tensord {

// For float and double.
template <typename T>
TENSORD_HOST_DEVICE T ApplyEpilogue(Epilogue epilogue, T x) {
  switch (epilogue) {
    case Epilogue::kRelu: return MapReal(MapOp::kRelu, x, x);
    case Epilogue::kGelu: return MapReal(MapOp::kGelu, x, x);
    case Epilogue::kGeluTanh: return MapReal(MapOp::kGeluTanh, x, x);
    case Epilogue::kSigmoid: return MapReal(MapOp::kSigmoid, x, x);
    case Epilogue::kTanh: return MapReal(MapOp::kTanh, x, x);
    case Epilogue::kNone: break;
  }
  return x;
}

// A NaN wins, so that it reaches the determinant.
TENSORD_HOST_DEVICE bool IsBetterPivot(double candidate, double best) {
  return fabs(candidate) > fabs(best) || isnan(candidate);
}

// Keeps its exponent apart, so that only the whole product can overflow or vanish.
class PivotProduct {
 public:
  TENSORD_HOST_DEVICE void Multiply(double pivot) {
    int own = 0;
    int carried = 0;
    fraction_ = frexp(fraction_ * frexp(pivot, &own), &carried);
    if (isfinite(fraction_)) exponent_ += own + carried;
  }
  TENSORD_HOST_DEVICE double Value() const { return ldexp(fraction_, exponent_); }

 private:
  double fraction_ = 1;
  int exponent_ = 0;
};

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_PRIMITIVES_CONTRACTION_MATH_H_
