// Map's loops for what has no vector code of its own. The compiler vectorises the simple ones.
#include <utility>

#include "kernels/cpu/map/loops.h"
#include "kernels/graph/primitives/map_math.h"

namespace tensord::cpu::map {
namespace {

template <typename T>
const T* Elements(const Operand& operand, int64_t block) {
  return reinterpret_cast<const T*>(operand.data + block * operand.step);
}

template <typename T, MapOp kOp>
[[gnu::flatten]] void Compute(std::byte* to, const Operand* operands, int64_t blocks,
                              bool /*stream*/) {
  using Result = std::conditional_t<GivesBool(kOp), uint8_t, T>;
  const Operand first = operands[0];
  const Operand second = operands[Arity(kOp) - 1];
  for (int64_t block = 0; block < blocks; ++block) {
    const T* x = Elements<T>(first, block);
    const T* y = Elements<T>(second, block);
    Result* result = reinterpret_cast<Result*>(to) + block * kBlock;
#pragma GCC ivdep
    for (int64_t i = 0; i < kBlock; ++i) {
      if constexpr (GivesBool(kOp)) {
        result[i] = MapTest(kOp, x[i], y[i]);
      } else {
        result[i] = MapElement(kOp, x[i], y[i]);
      }
    }
  }
}

// Beside a library call, choosing the op for each element costs nothing, and one copy serves all.
template <typename T>
[[gnu::noinline]] void ComputeAny(MapOp op, std::byte* to, const Operand* operands,
                                  int64_t blocks) {
  for (int64_t block = 0; block < blocks; ++block) {
    const T* x = Elements<T>(operands[0], block);
    const T* y = Elements<T>(operands[Arity(op) - 1], block);
    T* result = reinterpret_cast<T*>(to) + block * kBlock;
    for (int64_t i = 0; i < kBlock; ++i) result[i] = MapElement(op, x[i], y[i]);
  }
}

template <typename T, MapOp kOp>
void ComputeSlowly(std::byte* to, const Operand* operands, int64_t blocks, bool /*stream*/) {
  ComputeAny<T>(kOp, to, operands, blocks);
}

template <typename Bits>
void Where(std::byte* to, const Operand* operands, int64_t blocks, bool /*stream*/) {
  for (int64_t block = 0; block < blocks; ++block) {
    const auto* condition = Elements<uint8_t>(operands[0], block);
    const Bits* x = Elements<Bits>(operands[1], block);
    const Bits* y = Elements<Bits>(operands[2], block);
    Bits* result = reinterpret_cast<Bits*>(to) + block * kBlock;
#pragma GCC ivdep
    for (int64_t i = 0; i < kBlock; ++i) {
      const auto mask = static_cast<Bits>(Bits{0} - condition[i]);
      result[i] = static_cast<Bits>((x[i] & mask) | (y[i] & ~mask));
    }
  }
}

template <typename T, MapOp... kOps>
constexpr void Add(LoopTable& table) {
  ((table[static_cast<size_t>(kOps)] = {.run = Compute<T, kOps>}), ...);
}

template <typename T, MapOp... kOps>
constexpr void AddSlow(LoopTable& table) {
  ((table[static_cast<size_t>(kOps)] = {.run = ComputeSlowly<T, kOps>, .scalar = true}), ...);
}

template <typename T>
constexpr LoopTable MakeTable() {
  using enum MapOp;
  LoopTable table;
  if constexpr (kIsFloat<T>) {
    AddSlow<T, kTan, kSinh, kCosh, kAsinh, kAcosh, kMod, kFmod>(table);
  }
  if constexpr (!std::is_same_v<T, float>) {
    Add<T, kNeg, kAbs, kRelu, kAdd, kSub, kMul, kDiv, kMax, kMin, kEqual, kLess, kLessEqual>(table);
    AddSlow<T, kSign, kPow>(table);
  }
  if constexpr (std::is_same_v<T, double>) {
    Add<T, kFloor, kCeil, kRound, kSqrt, kReciprocal, kIsNan, kIsInf>(table);
    AddSlow<T, kExp, kExpm1, kLog, kLog1p, kSin, kCos, kAsin, kAcos, kAtan, kTanh, kAtanh, kErf,
            kSigmoid, kSoftplus, kGelu, kGeluTanh>(table);
  }
  if constexpr (std::is_integral_v<T>) {
    Add<T, kNot, kAnd, kOr, kXor, kShiftLeft, kShiftRight>(table);
    AddSlow<T, kMod, kFmod>(table);
  }
  return table;
}

template <typename T>
constexpr LoopTable kTable = MakeTable<T>();

}  // namespace

Loop PlainLoop(MapOp op, DType dtype) {
  if (op == MapOp::kWhere) {
    switch (SizeOf(dtype)) {
      case 1: return {.run = Where<uint8_t>};
      case 2: return {.run = Where<uint16_t>};
      case 4: return {.run = Where<uint32_t>};
      default: return {.run = Where<uint64_t>};
    }
  }
  const auto index = static_cast<size_t>(op);
  switch (dtype) {
    case DType::kFloat32: return kTable<float>[index];
    case DType::kFloat64: return kTable<double>[index];
    case DType::kUInt8: return kTable<uint8_t>[index];
    case DType::kInt32: return kTable<int32_t>[index];
    case DType::kInt64: return kTable<int64_t>[index];
    case DType::kUInt64: return kTable<uint64_t>[index];
    default: return {};
  }
}

}  // namespace tensord::cpu::map
