// The kernel that runs any Map program. A value is its element's bits, with zeros above them, and
// is computed as a float, a double or a 64-bit integer.
#include "kernels/cuda/kernels/map_skeleton.cuh"
#include "kernels/graph/primitives/map.h"

namespace tensord::cuda {
namespace {

using Instruction = MapInterpreterParameters::Instruction;
using Kind = MapInstruction::Kind;

TENSORD_DEVICE int BitsIn(DType dtype) {
  switch (dtype) {
    case DType::kFloat64:
    case DType::kInt64:
    case DType::kUInt64: return 64;
    case DType::kFloat32:
    case DType::kInt32:
    case DType::kUInt32: return 32;
    case DType::kFloat16:
    case DType::kBFloat16:
    case DType::kInt16:
    case DType::kUInt16: return 16;
    default: return 8;
  }
}

template <typename T>
TENSORD_DEVICE uint64_t BitsOf(T value) {
  uint64_t bits = 0;
  memcpy(&bits, &value, sizeof(T));
  return bits;
}

template <typename From>
TENSORD_DEVICE uint64_t ConvertTo(DType dtype, From x) {
  switch (dtype) {
    case DType::kFloat32: return BitsOf(ConvertElement<float>(x));
    case DType::kFloat64: return BitsOf(ConvertElement<double>(x));
    case DType::kFloat16: return BitsOf(ConvertElement<Float16>(x));
    case DType::kBFloat16: return BitsOf(ConvertElement<BFloat16>(x));
    case DType::kInt8: return BitsOf(ConvertElement<int8_t>(x));
    case DType::kInt16: return BitsOf(ConvertElement<int16_t>(x));
    case DType::kInt32: return BitsOf(ConvertElement<int32_t>(x));
    case DType::kInt64: return BitsOf(ConvertElement<int64_t>(x));
    case DType::kUInt8: return BitsOf(ConvertElement<uint8_t>(x));
    case DType::kUInt16: return BitsOf(ConvertElement<uint16_t>(x));
    case DType::kUInt32: return BitsOf(ConvertElement<uint32_t>(x));
    case DType::kUInt64: return BitsOf(ConvertElement<uint64_t>(x));
    default: return BitsOf(ConvertElement<bool>(x));
  }
}

template <typename T>
TENSORD_DEVICE uint64_t ComputeAs(const Instruction& instruction, T x, T y) {
  if (instruction.kind == static_cast<uint8_t>(Kind::kApply)) {
    if (GivesBool(instruction.op)) return MapTest(instruction.op, x, y) ? 1 : 0;
    x = MapElement(instruction.op, x, y);
  } else if (instruction.dtype == DType::kFloat16) {
    return BitsOf(CastElement<Float16>(x));
  }
  return ConvertTo(instruction.dtype, x);
}

TENSORD_DEVICE float AsFloat(DType dtype, uint64_t bits) {
  if (dtype == DType::kFloat32) return FromLowBytes<float>(bits);
  return dtype == DType::kFloat16 ? ConvertElement<float>(FromLowBytes<Float16>(bits))
                                  : ConvertElement<float>(FromLowBytes<BFloat16>(bits));
}

TENSORD_DEVICE int64_t AsSigned(DType dtype, uint64_t bits) {
  const int above = 64 - BitsIn(dtype);
  return static_cast<int64_t>(bits << above) >> above;
}

// A conversion, or any op but kWhere.
TENSORD_DEVICE uint64_t Compute(const Instruction& instruction, uint64_t x, uint64_t y) {
  DType dtype = instruction.operand_dtype;
  if (dtype == DType::kFloat16 && instruction.kind == static_cast<uint8_t>(Kind::kConvert)) {
    x = BitsOf(CastElement<float>(FromLowBytes<Float16>(x)));
    dtype = DType::kFloat32;
  }
  switch (dtype) {
    case DType::kFloat32:
    case DType::kFloat16:
    case DType::kBFloat16: return ComputeAs(instruction, AsFloat(dtype, x), AsFloat(dtype, y));
    case DType::kFloat64: return ComputeAs(instruction, BitCast<double>(x), BitCast<double>(y));
    case DType::kInt8:
    case DType::kInt16:
    case DType::kInt32:
    case DType::kInt64: return ComputeAs(instruction, AsSigned(dtype, x), AsSigned(dtype, y));
    default:
      if (dtype == DType::kBool && instruction.kind == static_cast<uint8_t>(Kind::kApply) &&
          instruction.op == MapOp::kNot) {
        return x ^ 1;
      }
      return ComputeAs(instruction, x, y);
  }
}

TENSORD_DEVICE uint64_t ReadInput(const MapInterpreterParameters& p, int input, DType dtype,
                                  int64_t rest) {
  const MapAxis* axes = p.operands.axes;
  int64_t offset = 0;
  TENSORD_NO_UNROLL
  for (int axis = 0; axis + 1 < p.rank; ++axis) {
    offset += TakePosition(rest, axes[axis]) * axes[axis].strides[input];
  }
  offset += rest * axes[p.rank - 1].strides[input];
  const void* from = p.operands.inputs[input];
  switch (BitsIn(dtype)) {
    case 64: return Load(static_cast<const uint64_t*>(from) + offset);
    case 32: return Load(static_cast<const uint32_t*>(from) + offset);
    case 16: return Load(static_cast<const uint16_t*>(from) + offset);
    default: return Load(static_cast<const uint8_t*>(from) + offset);
  }
}

TENSORD_DEVICE void WriteOutput(void* to, int64_t element, DType dtype, uint64_t bits) {
  switch (BitsIn(dtype)) {
    case 64: return Store(static_cast<uint64_t*>(to) + element, bits);
    case 32: return Store(static_cast<uint32_t*>(to) + element, static_cast<uint32_t>(bits));
    case 16: return Store(static_cast<uint16_t*>(to) + element, static_cast<uint16_t>(bits));
    default: return Store(static_cast<uint8_t*>(to) + element, static_cast<uint8_t>(bits));
  }
}

__global__ void __launch_bounds__(kMapBlock)
    InterpretMap(const __grid_constant__ MapInterpreterParameters p) {
  if (MapSkipped(p.operands)) return;
  uint64_t values[kMapValues];
  TENSORD_NO_UNROLL
  for (int64_t element = int64_t{blockIdx.x} * kMapBlock + threadIdx.x; element < p.operands.count;
       element += int64_t{gridDim.x} * kMapBlock) {
    uint64_t value = 0;
    TENSORD_NO_UNROLL
    for (int i = 0; i < p.length; ++i) {
      const Instruction& instruction = p.code[i];
      const uint8_t* operands = instruction.operands;
      const auto kind = static_cast<Kind>(instruction.kind);
      if (kind == Kind::kInput) {
        value = ReadInput(p, operands[0], instruction.dtype, element);
      } else if (kind == Kind::kImmediate) {
        value = p.operands.immediates[i];
      } else if (kind == Kind::kPosition) {
        value = element;
      } else if (kind == Kind::kApply && instruction.op == MapOp::kWhere) {
        value = values[operands[values[operands[0]] != 0 ? 1 : 2]];
      } else {
        value = Compute(instruction, values[operands[0]], values[operands[1]]);
      }
      values[i] = value;
    }
    WriteOutput(p.operands.out, element, p.code[p.length - 1].dtype, value);
  }
}

}  // namespace

const void* MapInterpreterKernel() { return Entry<InterpretMap>(); }

}  // namespace tensord::cuda
