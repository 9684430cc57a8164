// A Map as calls of loops that the CPU has, on tiles that stay in the first-level cache.
#ifndef TENSORD_KERNELS_CPU_MAP_PROGRAM_H_
#define TENSORD_KERNELS_CPU_MAP_PROGRAM_H_

#include <array>
#include <optional>
#include <vector>

#include "kernels/cpu/converter.h"
#include "kernels/cpu/map/loops.h"
#include "kernels/graph/primitives/map.h"

namespace tensord::cpu::map {

// Values are numbered: first the step's inputs, then the rest. An instruction makes its own, one in
// the dtype that it is computed in, and one in the dtype that its readers compute in.
inline constexpr int kMaxValues = kMaxMapInputs + 3 * kMaxMapInstructions;

struct Call {
  // With neither of these it writes positions.
  Loop loop;
  std::optional<Converter> convert;
  std::optional<MapOp> float32_op;  // If the loop is that one operation.
  int arity = 0;
  std::array<int, 3> operands = {};
  int result = 0;
  int64_t width = 0;  // Of the result's elements.
  int tile = 0;       // Where the result goes; never where an operand is.
};

struct Immediate {
  alignas(64) std::array<std::byte, kLargestBlockBytes> block;
  int value = 0;
};

struct Program {
  explicit Program(const Map& map);

  std::vector<Immediate> immediates;
  std::vector<Call> calls;
  int result = 0;  // If a call makes it, that is the last.
  int tiles = 0;
  int64_t widest = 1;  // The bytes of the largest element.
  // For an element, as the bytes that could be moved in that time.
  int64_t cost = 0;
};

}  // namespace tensord::cpu::map

#endif  // TENSORD_KERNELS_CPU_MAP_PROGRAM_H_
