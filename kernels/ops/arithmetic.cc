// Maths, comparisons and logic, element by element.
#include <cmath>
#include <limits>

#include "kernels/graph/lower/check.h"
#include "kernels/graph/lower/map.h"
#include "kernels/graph/lower/views.h"
#include "kernels/ops/checks.h"
#include "kernels/ops/ops.h"

namespace tensord {
namespace {

constexpr DTypeSet kBoolType = {DType::kBool};

constexpr std::string_view kOneFloat = R"({"inputs": [{"values": [0.25, 0.5, 0.75]}]})";
constexpr std::string_view kOneNumber = R"({"inputs": [{"values": [1, 2, 3]}]})";
constexpr std::string_view kTwoNumbers =
    R"({"inputs": [{"values": [[1, 2], [3, 4]]}], "attrs": {"b": [2, 3]}})";
constexpr std::string_view kTwoTruths = R"({"inputs": [{"values": [1, 0, 1]}], "attrs": {"b": 1}})";
constexpr std::string_view kTwoBools =
    R"({"inputs": [{"dtype": "bool", "values": [true, false]}], "attrs": {"b": true}})";
constexpr std::string_view kTwoIntegers =
    R"({"inputs": [{"dtype": "int32", "values": [12, 10]}], "attrs": {"b": 6}})";
constexpr std::string_view kTwoInputs =
    R"({"inputs": [{"values": [[1, 2], [3, 4]]}, {"values": [2, 3]}]})";

absl::StatusOr<Views> ApplyTo(Builder& b, const Args& args, MapOp op, bool swapped) {
  if (Arity(op) == 1) return Views{Apply(b, op, {args.Input("x")})};
  return Views{Apply(b, op, {args.Input(swapped ? "b" : "a"), args.Input(swapped ? "a" : "b")})};
}

template <MapOp kOp, bool kSwapped = false>
absl::StatusOr<Views> Lower(Builder& b, const Args& args) {
  return ApplyTo(b, args, kOp, kSwapped);
}

absl::StatusOr<Views> Divide(Builder& b, const Args& args, MapOp op) {
  const View& dividend = args.Input("a");
  if (kIntegerTypes.contains(dividend.dtype) && dividend.size() != 0) {
    RequireRange(b, NamedInput(args, "b"),
                 {.lowest = std::numeric_limits<int64_t>::min(),
                  .highest = std::numeric_limits<int64_t>::max(),
                  .has_exception = true,
                  .exception = 0},
                 "an integer divisor must not be zero");
  }
  return ApplyTo(b, args, op, false);
}

absl::StatusOr<Views> DivOp(Builder& b, const Args& args) { return Divide(b, args, MapOp::kDiv); }

absl::StatusOr<Views> ModOp(Builder& b, const Args& args) {
  return Divide(b, args, args.Bool("fmod") ? MapOp::kFmod : MapOp::kMod);
}

absl::StatusOr<Views> PowOp(Builder& b, const Args& args) {
  const View& x = args.Input("x");
  const View& y = args.Input("y");
  const bool whole_base = kIntegerTypes.contains(x.dtype);
  const bool whole_exponent = kIntegerTypes.contains(y.dtype);
  DType common = DType::kFloat32;
  if (x.dtype == y.dtype) {
    common = x.dtype;
  } else if (whole_base && whole_exponent) {
    common = y.dtype == DType::kUInt64 ? y.dtype : DType::kInt64;
  } else if (whole_base || x.dtype == DType::kFloat64 || y.dtype == DType::kFloat64) {
    common = DType::kFloat64;
  }
  const View base = Cast(b, x, common);
  View power = Apply(b, MapOp::kPow, {base, Cast(b, y, common)});
  if (!whole_base && whole_exponent && SizeOf(y.dtype) >= SizeOf(common)) {
    // A large odd exponent is even once it is a float.
    const View is_odd = Equal(b, And(b, y, 1.0), 1.0);
    power =
        Where(b, And(b, is_odd, Less(b, base, 0.0)), Neg(b, Apply(b, MapOp::kAbs, {power})), power);
  }
  if (whole_base && !whole_exponent) {
    // A GPU's power may fall just short of an exact one, such as 9^0.5, and would lose 1 below.
    const View nearest = Apply(b, MapOp::kRound, {power});
    const View miss = Apply(b, MapOp::kAbs, {Sub(b, power, nearest)});
    power =
        Where(b, Less(b, miss, Mul(b, Apply(b, MapOp::kAbs, {nearest}), 0x1p-50)), nearest, power);
  }
  return Views{Cast(b, power, x.dtype)};
}

absl::StatusOr<Views> BitShift(Builder& b, const Args& args) {
  const MapOp op = args.Choice("direction") == "LEFT" ? MapOp::kShiftLeft : MapOp::kShiftRight;
  return Views{Apply(b, op, {args.Input("x"), args.Input("y")})};
}

absl::StatusOr<Views> IsInf(Builder& b, const Args& args) {
  const View& x = args.Input("x");
  const bool negative = args.Bool("detect_negative");
  const bool positive = args.Bool("detect_positive");
  if (negative && positive) return Views{Apply(b, MapOp::kIsInf, {x})};
  if (!negative && !positive) return Views{Full(b, DType::kBool, x.shape, 0)};
  return Views{Equal(b, x, positive ? HUGE_VAL : -HUGE_VAL)};
}

absl::StatusOr<Views> Fold(Builder& b, const Args& args, MapOp op, bool averages) {
  const Views& parts = args.Inputs("inputs");
  const auto widened = [&](const View& x) { return op == MapOp::kAdd ? Widen(b, x) : x; };
  View y = widened(parts[0]);
  for (size_t i = 1; i < parts.size() && b.ok(); ++i) {
    if (parts[i].dtype != parts[0].dtype) {
      return Invalid("input ", i, " is ", parts[i].dtype, ", but input 0 is ", parts[0].dtype,
                     "; cast one of them");
    }
    y = Apply(b, op, {y, widened(parts[i])});
  }
  if (averages) y = Div(b, y, static_cast<double>(parts.size()));
  return Views{Cast(b, y, parts[0].dtype)};
}

template <MapOp kOp, bool kAverages = false>
absl::StatusOr<Views> LowerFold(Builder& b, const Args& args) {
  return Fold(b, args, kOp, kAverages);
}

struct Plain {
  std::string_view name;
  Lowering lowering;
  DTypeSet dtypes;
  std::string_view example;
  std::string_view doc;
};

using enum MapOp;

constexpr Plain kUnary[] = {
    {"neg", Lower<kNeg>, kNumericTypes, kOneNumber, "Negates. Integers wrap."},
    {"abs", Lower<kAbs>, kNumericTypes, kOneNumber,
     "The absolute value. The lowest signed integer stays as it is."},
    {"sign", Lower<kSign>, kNumericTypes, kOneNumber, "-1, 0 or 1, by the sign. NaN stays NaN."},
    {"floor", Lower<kFloor>, kFloatTypes, kOneFloat, "Rounds down to a whole number."},
    {"ceil", Lower<kCeil>, kFloatTypes, kOneFloat, "Rounds up to a whole number."},
    {"round", Lower<kRound>, kFloatTypes, kOneFloat,
     "Rounds to the nearest whole number, and a half to the even one."},
    {"sqrt", Lower<kSqrt>, kFloatTypes, kOneFloat, "The square root; NaN below 0."},
    {"reciprocal", Lower<kReciprocal>, kFloatTypes, kOneFloat, "Computes 1 / x."},
    {"exp", Lower<kExp>, kFloatTypes, kOneFloat, "Raises e to the power x."},
    {"expm1", Lower<kExpm1>, kFloatTypes, kOneFloat, "Computes exp(x) - 1, accurately near 0."},
    {"log", Lower<kLog>, kFloatTypes, kOneFloat,
     "The natural logarithm: minus infinity at 0, and NaN below."},
    {"log1p", Lower<kLog1p>, kFloatTypes, kOneFloat, "Computes log(1 + x), accurately near 0."},
    {"sin", Lower<kSin>, kFloatTypes, kOneFloat, "The sine of an angle in radians."},
    {"cos", Lower<kCos>, kFloatTypes, kOneFloat, "The cosine of an angle in radians."},
    {"tan", Lower<kTan>, kFloatTypes, kOneFloat, "The tangent of an angle in radians."},
    {"asin", Lower<kAsin>, kFloatTypes, kOneFloat, "The inverse sine; NaN outside [-1, 1]."},
    {"acos", Lower<kAcos>, kFloatTypes, kOneFloat, "The inverse cosine; NaN outside [-1, 1]."},
    {"atan", Lower<kAtan>, kFloatTypes, kOneFloat, "The inverse tangent, in radians."},
    {"sinh", Lower<kSinh>, kFloatTypes, kOneFloat, "The hyperbolic sine."},
    {"cosh", Lower<kCosh>, kFloatTypes, kOneFloat, "The hyperbolic cosine."},
    {"tanh", Lower<kTanh>, kFloatTypes, kOneFloat, "The hyperbolic tangent."},
    {"asinh", Lower<kAsinh>, kFloatTypes, kOneFloat, "The inverse hyperbolic sine."},
    {"acosh", Lower<kAcosh>, kFloatTypes, kOneNumber,
     "The inverse hyperbolic cosine; NaN below 1."},
    {"atanh", Lower<kAtanh>, kFloatTypes, kOneFloat,
     "The inverse hyperbolic tangent; NaN outside [-1, 1]."},
    {"erf", Lower<kErf>, kFloatTypes, kOneFloat, "Gauss's error function."},
    {"is_nan", Lower<kIsNan>, kFloatTypes, R"({"inputs": [{"values": [1, "NaN"]}]})",
     "Whether each element is NaN."},
    {"not", Lower<kNot>, kBoolType, R"({"inputs": [{"dtype": "bool", "values": [true, false]}]})",
     "Swaps true and false."},
    {"bitwise_not", Lower<kNot>, kIntegerTypes,
     R"({"inputs": [{"dtype": "int32", "values": [0, 5]}]})", "Flips every bit."},
};

constexpr Plain kBinary[] = {
    {"add", Lower<kAdd>, kNumericTypes, kTwoNumbers, "Computes a + b. Integers wrap."},
    {"sub", Lower<kSub>, kNumericTypes, kTwoNumbers, "Computes a - b. Integers wrap."},
    {"mul", Lower<kMul>, kNumericTypes, kTwoNumbers, "Computes a * b. Integers wrap."},
    {"div", DivOp, kNumericTypes, kTwoNumbers,
     "Computes a / b. For integers it truncates toward zero, and a zero divisor is an error."},
    {"equal", Lower<kEqual>, kAnyType, kTwoTruths, "Whether a == b. NaN equals nothing."},
    {"less", Lower<kLess>, kNumericTypes, kTwoNumbers, "Whether a < b; false for NaN."},
    {"less_or_equal", Lower<kLessEqual>, kNumericTypes, kTwoNumbers,
     "Whether a <= b; false for NaN."},
    {"greater", Lower<kLess, true>, kNumericTypes, kTwoNumbers, "Whether a > b; false for NaN."},
    {"greater_or_equal", Lower<kLessEqual, true>, kNumericTypes, kTwoNumbers,
     "Whether a >= b; false for NaN."},
    {"and", Lower<kAnd>, kBoolType, kTwoBools, "Whether both are true."},
    {"or", Lower<kOr>, kBoolType, kTwoBools, "Whether at least one is true."},
    {"xor", Lower<kXor>, kBoolType, kTwoBools, "Whether exactly one is true."},
    {"bitwise_and", Lower<kAnd>, kIntegerTypes, kTwoIntegers, "Keeps the bits that both have."},
    {"bitwise_or", Lower<kOr>, kIntegerTypes, kTwoIntegers, "Keeps the bits that either has."},
    {"bitwise_xor", Lower<kXor>, kIntegerTypes, kTwoIntegers, "Keeps the bits that only one has."},
};

constexpr Plain kFolds[] = {
    {"sum", LowerFold<kAdd>, kNumericTypes, kTwoInputs,
     "Adds tensors, first to last. Half floats round only at the end."},
    {"mean", LowerFold<kAdd, true>, kFloatTypes, kTwoInputs,
     "Averages tensors. Half floats round only at the end."},
    {"max", LowerFold<kMax>, kNumericTypes, kTwoInputs,
     "The largest of several tensors at each position; NaN if any is NaN."},
    {"min", LowerFold<kMin>, kNumericTypes, kTwoInputs,
     "The smallest of several tensors at each position; NaN if any is NaN."},
};

Schema& AddBinary(Registry& ops, const Plain& op) {
  return ops.Add(op.name, op.doc, op.lowering)
      .Input("a", op.dtypes, "The first operand.")
      .AlsoCalled({"x"})
      .InputLike("b", "a", "The second. The two broadcast against each other.")
      .AlsoCalled({"y"})
      .Example(op.example);
}

}  // namespace

void AddArithmeticOps(Registry& ops) {
  for (const Plain& op : kUnary) {
    ops.Add(op.name, op.doc, op.lowering)
        .Input("x", op.dtypes, "The tensor.")
        .AlsoCalled({"input"})
        .Example(op.example);
  }
  for (const Plain& op : kBinary) AddBinary(ops, op);
  for (const Plain& op : kFolds) {
    ops.Add(op.name, op.doc, op.lowering)
        .Inputs("inputs", op.dtypes, "Of one dtype. They broadcast against each other.")
        .AlsoCalled({"x", "data_0"})
        .Example(op.example);
  }

  AddBinary(ops, {"mod", ModOp, kNumericTypes, kTwoNumbers,
                  "The remainder of a / b, with b's sign as in Python. A zero divisor is an error "
                  "for integers, and gives NaN for floats."})
      .Attr("fmod", Kind::kBool, false, "If true, the remainder has a's sign, as in C.");

  ops.Add("pow",
          "Raises x to the power y, giving x's dtype. Integer to an integer power wraps, and a "
          "negative power gives 0 unless x is 1 or -1. Integer to a float power is computed in "
          "float64, then truncates and saturates.",
          PowOp)
      .Input("x", kFloatTypes | DTypeSet{DType::kInt32, DType::kInt64}, "The base.")
      .Input("y", kNumericTypes,
             "The exponent, of any dtype. The two broadcast against each other.")
      .Example(kTwoInputs);

  ops.Add("bit_shift",
          "Shifts x by y bits. Shifting right copies the sign bit of a signed dtype. A count that "
          "is "
          "negative, or not below the width, shifts every bit out.",
          BitShift)
      .Input("x", kIntegerTypes, "The integers.")
      .InputLike("y", "x", "How many bits. The two broadcast against each other.")
      .Choice("direction", {"LEFT", "RIGHT"}, "LEFT or RIGHT.")
      .Example(R"({"inputs": [{"dtype": "int32", "values": [1, 12]}],
                   "attrs": {"y": 2, "direction": "LEFT"}})");

  ops.Add("is_inf", "Whether each element is infinite.", IsInf)
      .Input("x", kFloatTypes, "The tensor.")
      .Attr("detect_negative", Kind::kBool, true, "Whether minus infinity counts.")
      .Attr("detect_positive", Kind::kBool, true, "Whether plus infinity counts.")
      .Example(R"({"inputs": [{"values": [1, "Infinity", "-Infinity"]}]})");
}

}  // namespace tensord
