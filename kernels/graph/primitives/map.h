#ifndef TENSORD_KERNELS_GRAPH_PRIMITIVES_MAP_H_
#define TENSORD_KERNELS_GRAPH_PRIMITIVES_MAP_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/graph/primitives/map_op.h"
#include "kernels/tensor/element.h"

namespace tensord {

inline constexpr int kMaxMapInputs = 8;
inline constexpr int kMaxMapInstructions = 48;

// Computes one value, which later instructions name by its place in the program.
struct MapInstruction {
  enum class Kind : uint8_t {
    kInput,      // The element of the step's input number operands[0].
    kImmediate,  // The element that is the low bytes of `bits`. The other bytes are zero.
    kPosition,   // The output element's row-major index, as int64.
    kConvert,    // ConvertElement of operands[0], which has another dtype.
    kApply,      // `op` of the first Arity(op) operands, as map_math.h defines it.
  };

  Kind kind = Kind::kInput;
  MapOp op = MapOp::kNeg;
  DType dtype = DType::kFloat32;  // Of the value.
  uint8_t operands[3] = {};
  uint64_t bits = 0;

  static MapInstruction Input(DType dtype, int input);
  // By ConvertElement.
  static MapInstruction Immediate(DType dtype, double value);
  static MapInstruction Position();
  static MapInstruction Convert(DType to, int value);
  // `dtype` is that of the last operand.
  static MapInstruction Apply(MapOp op, DType dtype, int x, int y = 0, int z = 0);

  // How many of `operands` name values.
  TENSORD_HOST_DEVICE int arity() const {
    return kind == Kind::kApply ? Arity(op) : static_cast<int>(kind == Kind::kConvert);
  }

  bool operator==(const MapInstruction&) const = default;
};

// Runs a straight-line program for each element. Every value is rounded to its dtype, and no
// multiply is contracted with an add, so a program gives the same bits however it is cut into
// steps. A result depends only on the operands' values, never on their layout or position.
//
// Inputs: up to kMaxMapInputs, perhaps none. Each has the output's shape and any strides, 0 too.
// Outputs: y, dense, the value of the last instruction. It may be the very memory of a dense input
// whose elements have its size.
struct Map {
  static constexpr std::string_view kName = "map";

  // From 1 to kMaxMapInstructions. Operands come before their readers.
  std::vector<MapInstruction> code;

  // Appends an instruction, and returns the number of its value.
  int Add(const MapInstruction& instruction) {
    code.push_back(instruction);
    return static_cast<int>(code.size()) - 1;
  }

  // "relu(add(mul(x0, x1), 0.5))".
  std::string Describe() const;
};

// "less_equal".
std::string_view MapOpName(MapOp op);
// The dtypes that the last operand may have.
DTypeSet MapOpDTypes(MapOp op);

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_PRIMITIVES_MAP_H_
