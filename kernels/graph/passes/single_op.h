#ifndef TENSORD_KERNELS_GRAPH_PASSES_SINGLE_OP_H_
#define TENSORD_KERNELS_GRAPH_PASSES_SINGLE_OP_H_

#include <optional>

#include "kernels/graph/binding.h"
#include "kernels/graph/primitives/map.h"

namespace tensord {

// The op of a Map step that is one op on its inputs and nothing else.
inline std::optional<MapOp> SingleOp(const Step& step) {
  const Map* map = step.primitive.As<Map>();
  if (map == nullptr || map->code.size() != step.inputs.size() + 1) return std::nullopt;
  const MapInstruction& last = map->code.back();
  if (last.kind != MapInstruction::Kind::kApply || last.arity() != std::ssize(step.inputs)) {
    return std::nullopt;
  }
  for (int i = 0; i < last.arity(); ++i) {
    const MapInstruction& operand = map->code[last.operands[i]];
    if (operand.kind != MapInstruction::Kind::kInput || operand.operands[0] != i) {
      return std::nullopt;
    }
  }
  return last.op;
}

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_PASSES_SINGLE_OP_H_
