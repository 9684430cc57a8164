// The parameters of Map's kernels. NVRTC reads this file, so it includes next to nothing.
#ifndef TENSORD_KERNELS_CUDA_KERNELS_MAP_OPERANDS_H_
#define TENSORD_KERNELS_CUDA_KERNELS_MAP_OPERANDS_H_

#include <cstdint>

#include "kernels/graph/primitives/map_op.h"
#include "kernels/tensor/element.h"

namespace tensord::cuda {

inline constexpr int kMapBlock = 256;
inline constexpr int kMapInputs = 8;
inline constexpr int kMapValues = 48;
inline constexpr int kMapAxes = 16;

// How many packs a thread of a generated kernel loads before it stores the first.
TENSORD_HOST_DEVICE constexpr int MapPacksInFlight(int lanes) { return lanes == 1 ? 4 : 1; }

struct MapAxis {
  int64_t size;
  uint64_t magic;  // With `shift`, as in Divisor.
  uint32_t shift;
  int64_t strides[kMapInputs];  // In elements.
};

// The axes come last, so that the operands of a lower rank are the first bytes of a higher's.
template <int kRank>
struct MapOperands {
  const uint64_t* fault_key;  // Or null. The kernel does nothing if it is below `own_key`.
  uint64_t own_key;
  int64_t count;
  void* out;
  const void* inputs[kMapInputs];
  uint64_t immediates[kMapValues];  // By the number of the instruction.
  MapAxis axes[kRank];              // The innermost first.
};

struct MapInterpreterParameters {
  struct Instruction {
    uint8_t kind;
    MapOp op;
    DType dtype;
    DType operand_dtype;  // Of the last operand.
    uint8_t operands[3];
  };

  int rank;
  int length;
  Instruction code[kMapValues];
  MapOperands<kMapAxes> operands;
};

const void* MapInterpreterKernel();

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_KERNELS_MAP_OPERANDS_H_
