// What an element-wise expression is made of. Operands share a dtype, which is the result's too
// unless the group says otherwise. Half floats compute in float32 and round after each operation.
#ifndef TENSORD_KERNELS_GRAPH_PRIMITIVES_MAP_OP_H_
#define TENSORD_KERNELS_GRAPH_PRIMITIVES_MAP_OP_H_

#include <cstdint>

#include "kernels/tensor/element.h"

namespace tensord {

enum class MapOp : uint8_t {
  // One number.
  kNeg,
  kAbs,
  kSign,
  kRelu,
  // One float. kRound goes to the nearest even; kGelu is the exact one.
  kFloor,
  kCeil,
  kRound,
  kSqrt,
  kReciprocal,
  kExp,
  kExpm1,
  kLog,
  kLog1p,
  kSin,
  kCos,
  kTan,
  kAsin,
  kAcos,
  kAtan,
  kSinh,
  kCosh,
  kTanh,
  kAsinh,
  kAcosh,
  kAtanh,
  kErf,
  kSigmoid,
  kSoftplus,
  kGelu,
  kGeluTanh,
  // One float, giving bool.
  kIsNan,
  kIsInf,
  // Two numbers. Integers wrap, kDiv truncates, and a zero divisor gives 0: an operator checks a
  // client's divisor first. kMod takes the divisor's sign and kFmod the dividend's. NaN passes
  // through kMax and kMin.
  kAdd,
  kSub,
  kMul,
  kDiv,
  kMod,
  kFmod,
  kPow,
  kMax,
  kMin,
  // Two of any dtype, giving bool.
  kEqual,
  kLess,
  kLessEqual,
  // Integers bit by bit, or bools.
  kNot,
  kAnd,
  kOr,
  kXor,
  // Two integers.
  kShiftLeft,
  kShiftRight,
  // A bool, and two of any dtype.
  kWhere,
};

inline constexpr int kMapOpCount = static_cast<int>(MapOp::kWhere) + 1;

TENSORD_HOST_DEVICE constexpr int Arity(MapOp op) {
  if (op == MapOp::kWhere) return 3;
  return op < MapOp::kAdd || op == MapOp::kNot ? 1 : 2;
}

TENSORD_HOST_DEVICE constexpr bool GivesBool(MapOp op) {
  return op == MapOp::kIsNan || op == MapOp::kIsInf ||
         (op >= MapOp::kEqual && op <= MapOp::kLessEqual);
}

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_PRIMITIVES_MAP_OP_H_
