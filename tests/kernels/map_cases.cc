#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "kernels/graph/primitives/map.h"
#include "kernels/graph/primitives/map_math.h"
#include "tests/kernels/case_builder.h"
#include "tests/kernels/reference.h"

namespace tensord::testing {
namespace {

using enum DType;
using enum MapOp;
using Instruction = MapInstruction;
using Kind = MapInstruction::Kind;

template <typename T>
T FromBits(uint64_t bits) {
  T element;
  memcpy(&element, &bits, sizeof(T));
  return element;
}

template <typename T>
uint64_t ToBits(T element) {
  uint64_t bits = 0;
  memcpy(&bits, &element, sizeof(T));
  return bits;
}

double AsReal(DType dtype, const uint64_t& bits) {
  return LoadReal(dtype, reinterpret_cast<const std::byte*>(&bits));
}

uint64_t Converted(DType to, DType from, uint64_t bits) {
  // Each of these three holds its kind exactly, so the value still rounds only once.
  const int64_t whole =
      kFloatTypes.contains(from) ? 0 : LoadInteger(from, reinterpret_cast<std::byte*>(&bits));
  return VisitDType(to, [&]<typename To>(To) {
    if (kFloatTypes.contains(from)) return ToBits(ConvertElement<To>(AsReal(from, bits)));
    return ToBits(from == kUInt64 ? ConvertElement<To>(bits) : ConvertElement<To>(whole));
  });
}

bool IsApproximate(const Instruction& instruction) {
  return instruction.kind == Kind::kApply && kFloatTypes.contains(instruction.dtype) &&
         ((instruction.op >= kExp && instruction.op <= kGeluTanh) || instruction.op == kPow);
}

double Tolerance(MapOp op, DType dtype, double x, double y) {
  const bool is_double = dtype == kFloat64;
  double steps = 4;
  // Far below zero, the rounding of the argument of erfc or exp is magnified.
  if (op == kGelu) steps += 2 * std::pow(std::clamp(-x, 0.0, 40.0), 2);
  if (op == kGeluTanh) steps += 4 + std::pow(std::clamp(-x, 0.0, 25.0), 3);
  double tolerance = steps * Epsilon(is_double ? kFloat64 : kFloat32) * std::abs(y);
  tolerance += 128 * (is_double ? 0x1p-1074 : 0x1p-149);
  if (SizeOf(dtype) == 2) {
    tolerance += Epsilon(dtype) * std::abs(y) + (dtype == kFloat16 ? 0x1p-24 : 0x1p-133);
  }
  return tolerance;
}

// Only a program's last instruction may be approximate, or the error would have to be followed.
void MapReference(const Map& map, StepData& data) {
  const View& y = data.output(0);
  std::array<uint64_t, kMaxMapInstructions> values = {};
  for (int64_t element = 0, count = y.size(); element < count; ++element) {
    for (size_t i = 0; i < map.code.size(); ++i) {
      const Instruction& now = map.code[i];
      const auto [first, second, third] = now.operands;
      const DType from = map.code[now.arity() > 0 ? first : 0].dtype;
      uint64_t value = now.bits;
      if (now.kind == Kind::kInput) {
        memcpy(&value, data.At(data.input(first), element), SizeOf(now.dtype));
      } else if (now.kind == Kind::kPosition) {
        value = element;
      } else if (now.kind == Kind::kConvert) {
        value = Converted(now.dtype, from, values[first]);
      } else if (now.kind == Kind::kApply && now.op == kWhere) {
        value = values[values[first] != 0 ? second : third];
      } else if (IsApproximate(now)) {
        const double x = AsReal(from, values[first]);
        const double exact = MapReal(now.op, x, AsReal(from, values[second]));
        value = Converted(from, kFloat64, ToBits(exact));
        data.SetTolerance(0, element, Tolerance(now.op, from, x, exact));
      } else if (now.kind == Kind::kApply) {
        value = VisitDType(from, [&]<typename T>(T) {
          const T a = FromBits<T>(values[first]);
          const T b = FromBits<T>(values[now.arity() == 2 ? second : first]);
          return GivesBool(now.op) ? ToBits(MapTest(now.op, a, b))
                                   : ToBits(MapElement(now.op, a, b));
        });
      }
      values[i] = value;
    }
    memcpy(data.At(y, element), &values[map.code.size() - 1], SizeOf(y.dtype));
    if (!IsApproximate(map.code.back())) data.SetTolerance(0, element, 0);
  }
}

// Writes a program, whose first values are its inputs.
class Formula {
 public:
  explicit Formula(std::vector<View> inputs) : inputs_(std::move(inputs)) {
    for (int i = 0; i < std::ssize(inputs_); ++i) map_.Add(Instruction::Input(inputs_[i].dtype, i));
  }

  int operator()(MapOp op, int x, int y = 0, int z = 0) {
    return map_.Add(Instruction::Apply(op, map_.code[op == kWhere ? y : x].dtype, x, y, z));
  }
  int Number(DType dtype, double value) { return map_.Add(Instruction::Immediate(dtype, value)); }
  int Position() { return map_.Add(Instruction::Position()); }
  int To(DType dtype, int x) { return map_.Add(Instruction::Convert(dtype, x)); }

  View Run(CaseBuilder& b, const Shape& shape) const {
    return b.Apply(map_, inputs_, map_.code.back().dtype, shape);
  }
  void RunInto(CaseBuilder& b, const View& y) const { b.AddStep(map_, inputs_, {y}); }

 private:
  std::vector<View> inputs_;
  Map map_;
};

View Strided(CaseBuilder& b, DType dtype, const Shape& shape, const Shape& strides,
             Values values = Values::kSprinkled) {
  int64_t extent = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) extent += (shape[axis] - 1) * strides[axis];
  View x = b.Input(dtype, {extent}, values);
  x.shape = shape;
  x.strides = strides;
  return x;
}

// Random bits are rarely equal, or small enough to shift by, divide by or raise to.
View SmallNumbers(CaseBuilder& b, DType dtype, int64_t count, int64_t spread) {
  const View x = b.Input(dtype, {count});
  for (int64_t i = 0; i < count; ++i) {
    const uint64_t bits = Converted(dtype, kInt64, b.Below(spread + 3) - 2);
    memcpy(b.data(x) + i * SizeOf(dtype), &bits, SizeOf(dtype));
  }
  return x;
}

void EveryDType(CaseBuilder& b, MapOp op) {
  constexpr int64_t kCount = 75;
  std::vector<Formula> formulas;
  const auto add = [&](std::vector<View> inputs) {
    if (op == kWhere) inputs.insert(inputs.begin(), b.Input(kBool, {kCount}));
    inputs.resize(Arity(op));
    formulas.emplace_back(inputs)(op, 0, Arity(op) > 1 ? 1 : 0, Arity(op) > 2 ? 2 : 0);
  };
  for (const DType dtype : kAllDTypes) {
    if (!MapOpDTypes(op).contains(dtype)) continue;
    const auto any = [&](Values values) { return b.Input(dtype, {kCount}, values); };
    add({any(Values::kSpecial), any(Values::kSpecial)});
    if (kFloatTypes.contains(dtype)) add({any(Values::kModerate), any(Values::kModerate)});
    if (Arity(op) != 2) continue;
    const bool shifts = op == kShiftLeft || op == kShiftRight;
    add({shifts ? any(Values::kSpecial) : SmallNumbers(b, dtype, kCount, 4),
         SmallNumbers(b, dtype, kCount, shifts ? static_cast<int64_t>(8 * SizeOf(dtype)) : 4)});
  }
  for (const Formula& formula : formulas) formula.Run(b, {kCount});
}

struct Layout {
  std::string_view name;
  Shape shape;
  Shape first;
  Shape second;
};

void AddLayoutCases(CaseTable& table) {
  const Layout layouts[] = {
      {"scalar", {}, {}, {}},
      {"dense", {2100}, {1}, {1}},
      {"by_scalar", {3, 400}, {400, 1}, {0, 0}},
      {"all_scalar", {130}, {0}, {0}},
      {"by_short_row", {300, 3}, {3, 1}, {0, 1}},
      {"by_odd_row", {21, 77}, {77, 1}, {0, 1}},
      {"by_long_row", {3, 288}, {288, 1}, {0, 1}},
      {"by_channel", {2, 5, 49}, {245, 49, 1}, {0, 1, 0}},
      {"by_long_column", {3, 256}, {256, 1}, {1, 0}},
      {"outer", {19, 23}, {1, 0}, {0, 1}},
      {"sliced", {7, 90}, {200, 2}, {131, 1}},
      {"overlapping", {40, 9}, {1, 1}, {3, 1}},
      {"transposed", {35, 70}, {1, 35}, {70, 1}},
      {"both_transposed", {2, 9, 2, 67}, {1206, 1, 603, 9}, {0, 1, 9, 20}},
      {"transposed_apart", {8, 8, 64}, {1, 8, 64}, {8, 1, 64}},
      {"rank16",
       {2, 1, 2, 1, 2, 1, 2, 1, 2, 1, 2, 1, 2, 1, 2, 3},
       {1, 0, 2, 0, 4, 0, 8, 0, 16, 0, 32, 0, 64, 0, 128, 256},
       {0, 7, 1, 7, 0, 7, 2, 7, 0, 7, 4, 7, 0, 7, 8, 0}},
  };
  for (const Layout& layout : layouts) {
    for (const DType dtype : {kFloat32, kUInt8, kFloat16, kInt64}) {
      table.Add(absl::StrCat("map/", dtype, "/", layout.name), [=](CaseBuilder& b) {
        Formula f({Strided(b, dtype, layout.shape, layout.first),
                   Strided(b, dtype, layout.shape, layout.second)});
        f(kSub, 0, 1);
        f.Run(b, layout.shape);
      });
    }
  }
}

void MixedDTypes(CaseBuilder& b) {
  const Shape shape = {9, 50};
  Formula f({Strided(b, kUInt8, shape, {50, 1}), Strided(b, kFloat16, shape, {0, 1}),
             Strided(b, kFloat64, shape, {1, 0}), Strided(b, kBool, shape, {1, 9})});
  const int centred = f(kSub, f.To(kFloat16, 0), f.Number(kFloat16, 127.5));
  const int scaled = f.To(kFloat64, f(kDiv, centred, 1));
  const int keeps = f(kAnd, f(kNot, 3), f(kLess, scaled, 2));
  f.To(kInt16, f(kWhere, keeps, scaled, f.To(kFloat64, f.Position())));
  f.Run(b, shape);
}

// As many inputs and instructions as a program may have, and as many values alive at once.
void Largest(CaseBuilder& b, DType dtype) {
  std::vector<View> inputs(kMaxMapInputs);
  for (int i = 0; i < kMaxMapInputs; ++i)
    inputs[i] = Strided(b, dtype, {3, 45}, {50 * (i % 3), i % 4});
  Formula f(inputs);
  constexpr int kTerms = (kMaxMapInstructions - kMaxMapInputs) / 2;
  for (int i = 0; i < kTerms; ++i)
    f(i % 2 == 0 ? kMul : kSub, i % kMaxMapInputs, i * 3 / kMaxMapInputs);
  int sum = 0;
  for (int i = 0; i < kTerms; ++i) sum = f(kAdd, sum, kMaxMapInputs + i);
  f.Run(b, {3, 45});
}

void Chain(CaseBuilder& b, const Shape& shape, const Shape& strides) {
  Formula f({Strided(b, kFloat32, shape, strides), Strided(b, kFloat32, shape, {0, 1})});
  const int shifted = f(kAdd, f(kMul, 0, f.Number(kFloat32, 0.3)), 1);
  f(kTanh, f(kMul, f(kRelu, shifted), shifted));
  f.Run(b, shape);
}

// The CPU joins two such operations in one loop, unless the first has another reader.
void Pairs(CaseBuilder& b, MapOp first) {
  const Shape shape = {3, 45};
  const Views inputs = {Strided(b, kFloat32, shape, {45, 1}), Strided(b, kFloat32, shape, {1, 0}),
                        Strided(b, kFloat32, shape, {0, 1})};
  for (const MapOp second : {kAdd, kSub, kMul, kAbs, kRelu}) {
    for (int form = 0; form < (Arity(second) == 2 ? 4 : 1); ++form) {
      Formula f(inputs);
      const int inner = f(first, 0, 1);
      const int other = Arity(second) == 1 ? 0 : (form == 2 ? inner : 2);
      const int outer = form == 1 ? f(second, other, inner) : f(second, inner, other);
      if (form == 3) f(kSub, outer, inner);
      f.Run(b, shape);
    }
  }
}

// Blocks that lie on either side of where the CPU's loops leave their short way.
void Ramp(CaseBuilder& b) {
  constexpr int64_t kCount = 3520;
  const View x = b.Input(kFloat32, {kCount});
  for (int64_t i = 0; i < kCount; ++i) {
    StoreReal(kFloat32, static_cast<double>(i) / 16 - 110, b.data(x) + i * sizeof(float));
  }
  for (const MapOp op : {kExp, kSigmoid, kGelu, kGeluTanh}) {
    Formula f({x});
    f(op, 0);
    f.Run(b, x.shape);
  }
}

void InPlace(CaseBuilder& b, DType dtype) {
  const Shape shape = {30, 45};
  const View row = Strided(b, dtype, shape, {0, 1});
  Formula first({b.Input(dtype, shape, Values::kModerate)});
  first(kNeg, 0);
  const View y = first.Run(b, shape);
  Formula second({row, y});
  second(kSub, second(kMul, 0, 1), 1);
  second.RunInto(b, y);
}

void WithoutOps(CaseBuilder& b) {
  Formula({Strided(b, kInt16, {5, 30}, {1, 5})}).Run(b, {5, 30});
  Formula constant({});
  constant.Number(kBFloat16, -2.5);
  constant.Run(b, {1500});
  Formula positions({});
  positions.Position();
  positions.Run(b, {3, 401});
}

void EveryConversion(CaseBuilder& b, DType from) {
  const View x = Strided(b, from, {70}, {2}, Values::kSpecial);
  for (const DType to : kAllDTypes) {
    if (to == from) continue;
    Formula f({x});
    f.To(to, 0);
    f.Run(b, x.shape);
  }
}

}  // namespace

void AddMapCases(CaseTable& table) {
  for (int number = 0; number < kMapOpCount; ++number) {
    const auto op = static_cast<MapOp>(number);
    table.Add(absl::StrCat("map/", MapOpName(op)), [op](CaseBuilder& b) { EveryDType(b, op); });
  }
  for (const DType from : kAllDTypes) {
    table.Add(absl::StrCat("map/", from, "/convert"),
              [from](CaseBuilder& b) { EveryConversion(b, from); });
  }
  AddLayoutCases(table);
  for (const DType dtype : {kFloat32, kBFloat16, kUInt32}) {
    table.Add(absl::StrCat("map/", dtype, "/largest"),
              [dtype](CaseBuilder& b) { Largest(b, dtype); });
    table.Add(absl::StrCat("map/", dtype, "/in_place"),
              [dtype](CaseBuilder& b) { InPlace(b, dtype); });
  }
  for (const MapOp op : {kAdd, kSub, kMul}) {
    table.Add(absl::StrCat("map/float32/pairs,", MapOpName(op)),
              [op](CaseBuilder& b) { Pairs(b, op); });
  }
  table.Add("map/float32/ramp", Ramp);
  table.Add("map/mixed_dtypes", MixedDTypes);
  table.Add("map/without_ops", WithoutOps);
  table.Add("map/float32/chain", [](CaseBuilder& b) { Chain(b, {25, 64}, {64, 1}); });
  table.AddLarge("map/float32/long_chain", [](CaseBuilder& b) { Chain(b, {65, 1000}, {1000, 1}); });
  table.AddLarge("map/float32/wide_transposed",
                 [](CaseBuilder& b) { Chain(b, {67, 1000}, {1, 67}); });
}

void AddMapReferences(ReferenceSet& references) { references.Add<Map>(MapReference); }

}  // namespace tensord::testing
