#include "kernels/cuda/codegen/map_source.h"

#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"

namespace tensord::cuda {
namespace {

using Kind = MapInstruction::Kind;

constexpr std::string_view kSource = R"(#include "kernels/cuda/kernels/map_skeleton.cuh"

namespace tensord::cuda {

struct GeneratedProgram {
  using Out = $0;

  template <int kCount>
  struct Inputs {
$1  };

  template <int kRank, int kCount>
  static TENSORD_DEVICE Inputs<kCount> Read(const MapReader<kRank, kCount>& reader) {
    return {
$2    };
  }

  template <int kCount>
  static TENSORD_DEVICE Out Compute(const Inputs<kCount>& x, int lane, const uint64_t* immediates,
                                    int64_t position) {
$3    return v$4;
  }
};

extern "C" __global__ void __launch_bounds__(kMapBlock)
    $5(const __grid_constant__ MapOperands<$6> p) {
  RunMapProgram<GeneratedProgram, $7>(p);
}

}  // namespace tensord::cuda
)";

std::string_view TypeOf(DType dtype) {
  switch (dtype) {
    case DType::kFloat32: return "float";
    case DType::kFloat64: return "double";
    case DType::kFloat16: return "Float16";
    case DType::kBFloat16: return "BFloat16";
    case DType::kInt8: return "int8_t";
    case DType::kInt16: return "int16_t";
    case DType::kInt32: return "int32_t";
    case DType::kInt64: return "int64_t";
    case DType::kUInt8: return "uint8_t";
    case DType::kUInt16: return "uint16_t";
    case DType::kUInt32: return "uint32_t";
    case DType::kUInt64: return "uint64_t";
    case DType::kBool: break;
  }
  return "bool";
}

std::string_view ReaderOf(MapLayout::Access access) {
  if (access == MapLayout::Access::kPacked) return "Packed";
  return access == MapLayout::Access::kRepeated ? "Repeated" : "Strided";
}

// Of the instruction that has this number.
std::string Expression(const MapInstruction& instruction, size_t number) {
  const std::string_view type = TypeOf(instruction.dtype);
  const int first = instruction.operands[0];
  const int second = instruction.operands[instruction.arity() > 1 ? 1 : 0];
  switch (instruction.kind) {
    case Kind::kInput: return absl::Substitute("x.x$0.lanes[lane]", number);
    case Kind::kImmediate:
      return absl::Substitute("FromLowBytes<$0>(immediates[$1])", type, number);
    case Kind::kPosition: return "position";
    case Kind::kConvert: return absl::Substitute("CastElement<$0>(v$1)", type, first);
    case Kind::kApply: break;
  }
  if (instruction.op == MapOp::kWhere) {
    // Between two half floats, ?: would choose an address and so put them in local memory.
    return absl::Substitute("v$0 ? $1{v$2} : $1{v$3}", first, type, second,
                            int{instruction.operands[2]});
  }
  return absl::Substitute("$0(MapOp{$1}, v$2, v$3)",
                          GivesBool(instruction.op) ? "MapTest" : "MapElement",
                          static_cast<int>(instruction.op), first, second);
}

}  // namespace

std::string MapSource(const Map& map, const MapLayout& layout) {
  std::string members;
  std::string reads;
  std::string statements;
  for (size_t i = 0; i < map.code.size(); ++i) {
    const MapInstruction& instruction = map.code[i];
    const std::string_view type = TypeOf(instruction.dtype);
    absl::SubstituteAndAppend(&statements, "    const $0 v$1 = $2;\n", type, i,
                              Expression(instruction, i));
    if (instruction.kind != Kind::kInput) continue;
    const int input = instruction.operands[0];
    absl::SubstituteAndAppend(&members, "    MapPack<$0, kCount> x$1;\n", type, i);
    absl::SubstituteAndAppend(&reads, "        reader.template $0<$1>($2),\n",
                              ReaderOf(layout.access[input]), type, input);
  }
  return absl::Substitute(kSource, TypeOf(map.code.back().dtype), members, reads, statements,
                          map.code.size() - 1, kGeneratedKernelName, int{layout.rank},
                          int{layout.lanes});
}

std::string MapSourceKey(const Map& map, const MapLayout& layout) {
  std::string key;
  const auto add = [&](auto... numbers) { (key.push_back(static_cast<char>(numbers)), ...); };
  key.reserve(sizeof(layout) + 6 * map.code.size());
  add(layout.rank, layout.lanes);
  for (const MapLayout::Access access : layout.access) add(access);
  for (const MapInstruction& instruction : map.code) {
    const uint8_t* operands = instruction.operands;
    add(instruction.kind, instruction.op, instruction.dtype, operands[0], operands[1], operands[2]);
  }
  return key;
}

}  // namespace tensord::cuda
