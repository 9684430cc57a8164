#include "kernels/cpu/map/program.h"

#include <algorithm>
#include <bit>

#include "kernels/cpu/map/source.h"

namespace tensord::cpu::map {
namespace {

constexpr int64_t kScalarCost = 32;

// A dtype that has loops, and holds every value of this one.
DType ComputedIn(DType dtype) {
  switch (dtype) {
    case DType::kFloat16:
    case DType::kBFloat16: return DType::kFloat32;
    case DType::kInt8:
    case DType::kInt16:
    case DType::kUInt16: return DType::kInt32;
    case DType::kUInt32: return DType::kInt64;
    default: return dtype;
  }
}

Loop FindLoop(MapOp op, DType dtype) {
  if (op == MapOp::kWhere ? SizeOf(dtype) == 4 : dtype == DType::kFloat32) {
    const Loop loop = BestFloat32Loops()[static_cast<size_t>(op)];
    if (loop.run != nullptr) return loop;
  }
  return PlainLoop(op, dtype == DType::kBool ? DType::kUInt8 : dtype);
}

class Compiler {
 public:
  Compiler(const Map& map, Program& program) : code_(map.code), program_(program) {}

  void Run() {
    for (const MapInstruction& instruction : code_)
      values_.push_back({.own = Compile(instruction)});
    program_.result = Own(static_cast<int>(code_.size()) - 1);
    PairCalls();
    AssignTiles();
  }

 private:
  using Kind = MapInstruction::Kind;

  // An instruction's value in its own dtype and in ComputedIn's; -1 until it is needed.
  struct Value {
    int own = -1;
    int widened = -1;
  };

  int Compile(const MapInstruction& instruction) {
    program_.widest = std::max<int64_t>(program_.widest, SizeOf(instruction.dtype));
    const int first = instruction.operands[0];
    switch (instruction.kind) {
      case Kind::kInput: return first;
      case Kind::kImmediate: return -1;
      case Kind::kPosition: return AddCall({}, DType::kInt64);
      case Kind::kConvert: return AddConvert(instruction.dtype, code_[first].dtype, Own(first));
      case Kind::kApply: break;
    }
    const int arity = Arity(instruction.op);
    const DType dtype = code_[instruction.operands[arity - 1]].dtype;
    const DType computed = instruction.op == MapOp::kWhere ? dtype : ComputedIn(dtype);
    Call call = {.loop = FindLoop(instruction.op, computed), .arity = arity};
    if (computed == DType::kFloat32) call.float32_op = instruction.op;
    for (int k = 0; k < arity; ++k) {
      const int operand = instruction.operands[k];
      call.operands[k] = computed == dtype ? Own(operand) : Widened(operand);
    }
    if (instruction.op == MapOp::kNot && dtype == DType::kBool) {
      call.loop = FindLoop(MapOp::kXor, dtype);
      call.operands[call.arity++] = AddImmediate(1, dtype, dtype);
    }
    if (GivesBool(instruction.op)) return AddCall(call, DType::kBool);
    const int result = AddCall(call, computed);
    return computed == dtype ? result : AddConvert(dtype, computed, result);
  }

  int Own(int i) {
    int& own = values_[i].own;
    if (own < 0) own = AddImmediate(code_[i].bits, code_[i].dtype, code_[i].dtype);
    return own;
  }

  int Widened(int i) {
    int& widened = values_[i].widened;
    if (widened >= 0) return widened;
    const DType dtype = code_[i].dtype;
    widened = code_[i].kind == Kind::kImmediate
                  ? AddImmediate(code_[i].bits, ComputedIn(dtype), dtype)
                  : AddConvert(ComputedIn(dtype), dtype, Own(i));
    return widened;
  }

  int AddImmediate(uint64_t bits, DType to, DType from) {
    alignas(8) const auto given = std::bit_cast<std::array<std::byte, 8>>(bits);
    alignas(8) std::array<std::byte, 8> element;
    Converter(to, from)(element.data(), given.data(), 1);
    Immediate& immediate = program_.immediates.emplace_back();
    Fill(immediate.block.data(), element.data(), static_cast<int64_t>(SizeOf(to)), kBlock);
    immediate.value = next_value_++;
    return immediate.value;
  }

  int AddConvert(DType to, DType from, int value) {
    return AddCall({.convert = Converter(to, from), .arity = 1, .operands = {value}}, to);
  }

  int AddCall(Call call, DType dtype) {
    call.result = next_value_++;
    call.width = static_cast<int64_t>(SizeOf(dtype));
    program_.widest = std::max(program_.widest, call.width);
    program_.cost += call.loop.scalar ? kScalarCost : 1;
    program_.calls.push_back(call);
    return call.result;
  }

  // A cheap call costs little but the store of its result, so one that only the next reads joins
  // it.
  void PairCalls() {
    std::vector<Call>& calls = program_.calls;
    std::array<int, kMaxValues> reads = {};
    for (const Call& call : calls) {
      for (int k = 0; k < call.arity; ++k) ++reads[call.operands[k]];
    }
    for (size_t i = 1; i < calls.size(); ++i) {
      const Call& first = calls[i - 1];
      Call& second = calls[i];
      if (!first.float32_op || !second.float32_op || reads[first.result] != 1) continue;
      const bool on_right = second.operands[0] != first.result;
      if (on_right && (second.arity != 2 || second.operands[1] != first.result)) continue;
      const Loop loop = PairedFloat32Loop(*first.float32_op, *second.float32_op, on_right);
      if (loop.run == nullptr) continue;
      second.loop = loop;
      second.float32_op.reset();
      second.operands = {first.operands[0], first.operands[1], second.operands[on_right ? 0 : 1]};
      ++second.arity;
      calls.erase(calls.begin() + static_cast<ptrdiff_t>(i - 1));
    }
  }

  void AssignTiles() {
    std::vector<Call>& calls = program_.calls;
    std::array<size_t, kMaxValues> last_read = {};
    for (size_t i = 0; i < calls.size(); ++i) {
      for (int k = 0; k < calls[i].arity; ++k) last_read[calls[i].operands[k]] = i;
    }
    std::vector<size_t> busy_until;
    for (size_t i = 0; i < calls.size(); ++i) {
      auto tile = std::ranges::find_if(busy_until, [i](size_t until) { return until < i; });
      if (tile == busy_until.end()) tile = busy_until.emplace(tile);
      *tile = last_read[calls[i].result];
      calls[i].tile = static_cast<int>(tile - busy_until.begin());
    }
    program_.tiles = static_cast<int>(busy_until.size());
  }

  const std::vector<MapInstruction>& code_;
  Program& program_;
  std::vector<Value> values_;
  int next_value_ = kMaxMapInputs;
};

}  // namespace

Program::Program(const Map& map) { Compiler(map, *this).Run(); }

}  // namespace tensord::cpu::map
