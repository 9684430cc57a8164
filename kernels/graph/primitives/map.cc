#include "kernels/graph/primitives/map.h"

#include <array>

#include "absl/strings/str_cat.h"

namespace tensord {
namespace {

std::string DescribeImmediate(const MapInstruction& immediate) {
  return VisitDType(immediate.dtype, [&]<typename T>(T value) {
    memcpy(&value, &immediate.bits, sizeof(T));
    if constexpr (kIsFloat<T>) {
      return absl::StrCat(ConvertElement<double>(value));
    } else {
      return absl::StrCat(+value);
    }
  });
}

}  // namespace

MapInstruction MapInstruction::Input(DType dtype, int input) {
  return {.kind = Kind::kInput, .dtype = dtype, .operands = {static_cast<uint8_t>(input)}};
}

MapInstruction MapInstruction::Immediate(DType dtype, double value) {
  MapInstruction immediate = {.kind = Kind::kImmediate, .dtype = dtype};
  VisitDType(dtype, [&]<typename T>(T element) {
    element = ConvertElement<T>(value);
    memcpy(&immediate.bits, &element, sizeof(T));
  });
  return immediate;
}

MapInstruction MapInstruction::Position() {
  return {.kind = Kind::kPosition, .dtype = DType::kInt64};
}

MapInstruction MapInstruction::Convert(DType to, int value) {
  return {.kind = Kind::kConvert, .dtype = to, .operands = {static_cast<uint8_t>(value)}};
}

MapInstruction MapInstruction::Apply(MapOp op, DType dtype, int x, int y, int z) {
  return {.kind = Kind::kApply,
          .op = op,
          .dtype = GivesBool(op) ? DType::kBool : dtype,
          .operands = {static_cast<uint8_t>(x), static_cast<uint8_t>(y), static_cast<uint8_t>(z)}};
}

std::string Map::Describe() const {
  using Kind = MapInstruction::Kind;
  std::vector<int> reads(code.size());
  for (const MapInstruction& instruction : code) {
    for (int k = 0; k < instruction.arity(); ++k) ++reads[instruction.operands[k]];
  }
  std::string shared;  // Values that are read twice get names, so the text stays linear in size.
  int names = 0;
  std::vector<std::string> texts;
  for (const MapInstruction& instruction : code) {
    std::string text;
    if (instruction.kind == Kind::kInput) {
      text = absl::StrCat("x", +instruction.operands[0]);
    } else if (instruction.kind == Kind::kImmediate) {
      text = DescribeImmediate(instruction);
    } else if (instruction.kind == Kind::kPosition) {
      text = "position";
    } else {
      text = instruction.kind == Kind::kConvert ? DTypeName(instruction.dtype)
                                                : MapOpName(instruction.op);
      for (int k = 0; k < instruction.arity(); ++k) {
        absl::StrAppend(&text, k == 0 ? "(" : ", ", texts[instruction.operands[k]]);
      }
      text += ')';
      if (reads[texts.size()] > 1) {
        absl::StrAppend(&shared, "t", names, " = ", text, "; ");
        text = absl::StrCat("t", names++);
      }
    }
    texts.push_back(std::move(text));
  }
  return shared + texts.back();
}

std::string_view MapOpName(MapOp op) {
  static constexpr auto kNames = std::to_array<std::string_view>(
      {"neg",         "abs",        "sign",   "relu",   "floor", "ceil",    "round",
       "sqrt",        "reciprocal", "exp",    "expm1",  "log",   "log1p",   "sin",
       "cos",         "tan",        "asin",   "acos",   "atan",  "sinh",    "cosh",
       "tanh",        "asinh",      "acosh",  "atanh",  "erf",   "sigmoid", "softplus",
       "gelu",        "gelu_tanh",  "is_nan", "is_inf", "add",   "sub",     "mul",
       "div",         "mod",        "fmod",   "pow",    "max",   "min",     "equal",
       "less",        "less_equal", "not",    "and",    "or",    "xor",     "shift_left",
       "shift_right", "where"});
  static_assert(kNames.size() == kMapOpCount);
  return kNames[static_cast<size_t>(op)];
}

DTypeSet MapOpDTypes(MapOp op) {
  if (op <= MapOp::kRelu) return kNumericTypes;
  if (op <= MapOp::kIsInf) return kFloatTypes;
  if (op <= MapOp::kMin) return kNumericTypes;
  if (op <= MapOp::kLessEqual || op == MapOp::kWhere) return kAnyType;
  return op <= MapOp::kXor ? kIntegerTypes | DTypeSet{DType::kBool} : kIntegerTypes;
}

}  // namespace tensord
