// The inner loops of Map. They work in whole blocks, so that no element meets other code than its
// neighbours do.
#ifndef TENSORD_KERNELS_CPU_MAP_LOOPS_H_
#define TENSORD_KERNELS_CPU_MAP_LOOPS_H_

#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/graph/primitives/map_op.h"

namespace tensord::cpu::map {

inline constexpr int64_t kBlock = 32;  // Elements.
inline constexpr int64_t kLargestBlockBytes = kBlock * 8;

struct Operand {
  const std::byte* data;
  // The bytes from one block to the next: 0 if all elements are the same, and one block holds them.
  int64_t step;
};

// `to` may be where an operand of its width begins. Only a Loop that `streams` may get `stream`,
// and `to` is then aligned to a cache line.
using LoopFunction = void (*)(std::byte* to, const Operand* operands, int64_t blocks, bool stream);

struct Loop {
  LoopFunction run = nullptr;
  bool streams = false;
  bool scalar = false;  // It calls a library or divides for each element: many times slower.
};

// By MapOp; some are empty. kWhere serves every dtype of four bytes.
using LoopTable = std::array<Loop, kMapOpCount>;
const LoopTable& BestFloat32Loops();

// Two cheap operations in one pass, each rounded: second(first(x, y), z), or with `on_right`
// second(z, first(x, y)). A unary `second` has no z. For most pairs `run` is null.
Loop PairedFloat32Loop(MapOp first, MapOp second, bool on_right);

// For float32, float64, uint8, int32, int64 and uint64, and for kWhere any dtype; else empty.
Loop PlainLoop(MapOp op, DType dtype);

}  // namespace tensord::cpu::map

#endif  // TENSORD_KERNELS_CPU_MAP_LOOPS_H_
