// Small codes packed into words, lowest bits first.
#include "kernels/ops/packing.h"

#include <bit>

#include "kernels/graph/lower/check.h"
#include "kernels/graph/lower/map.h"
#include "kernels/graph/lower/movement.h"
#include "kernels/graph/lower/reduce.h"
#include "kernels/graph/lower/views.h"
#include "kernels/ops/checks.h"

namespace tensord {
namespace {

constexpr DTypeSet kWordTypes = {DType::kUInt8, DType::kUInt32};

// A group of codes is one number, whose digits they are.
struct Grouping {
  int64_t radix = 0;
  Shape weights;     // Of each digit.
  int64_t bits = 0;  // That the number takes.

  int64_t size() const { return std::ssize(weights); }
};

// How a row of codes is stored.
struct Layout {
  Grouping grouping;
  int64_t groups = 0;
  int64_t word_bits = 0;
  int64_t words = 0;
  DType working = DType::kInt64;  // Holds a group or a word, and never as a negative number.
};

int64_t CountUnits(int64_t count, int64_t unit) {
  return count / unit + (count % unit != 0 ? 1 : 0);
}

absl::StatusOr<Grouping> ReadGrouping(const Args& args) {
  if (args.Has("bits") == args.Has("radix") || args.Has("radix") != args.Has("group_size")) {
    return Invalid("give either bits, or both radix and group_size");
  }
  if (args.Has("bits")) {
    const int64_t bits = args.Int("bits");
    if (bits < 1 || bits > 8) return Invalid("bits is ", bits, ", but must be from 1 to 8");
    return Grouping{.radix = int64_t{1} << bits, .weights = {1}, .bits = bits};
  }
  const int64_t radix = args.Int("radix");
  const int64_t size = args.Int("group_size");
  if (radix < 2 || radix > 256) return Invalid("radix is ", radix, ", but must be from 2 to 256");
  if (size < 1) return Invalid("group_size is ", size, ", but must be 1 or more");
  Grouping grouping = {.radix = radix};
  int64_t power = 1;
  while (grouping.size() < size) {
    grouping.weights.push_back(power);
    if (__builtin_mul_overflow(power, radix, &power)) {
      return Invalid("group_size is ", size, ", but with radix ", radix, " at most ",
                     grouping.size() - 1, " codes fit in an int64");
    }
  }
  grouping.bits = std::bit_width(static_cast<uint64_t>(power - 1));
  return grouping;
}

absl::StatusOr<Layout> ReadLayout(const Args& args, int64_t count, DType word) {
  Layout layout = {.word_bits = static_cast<int64_t>(8 * SizeOf(word))};
  TD_ASSIGN_OR_RETURN(layout.grouping, ReadGrouping(args));
  layout.groups = CountUnits(count, layout.grouping.size());
  int64_t bits = 0;
  if (__builtin_mul_overflow(layout.groups, layout.grouping.bits, &bits)) {
    return Invalid("a row of ", count, " codes has too many bits to count");
  }
  layout.words = CountUnits(bits, layout.word_bits);
  if (word == DType::kUInt8 && layout.grouping.bits < 32) layout.working = DType::kInt32;
  return layout;
}

View PadRows(Builder& b, const View& rows, int64_t extra) {
  return extra == 0 ? rows : Pad(b, rows, {0, 0}, {0, extra}, b.AddScalar(rows.dtype, 0));
}

// Reads each row's numbers of `from` bits as one string of bits, and cuts from it `count` numbers
// of `to` bits.
View Recut(Builder& b, const View& rows, int64_t from, int64_t to, int64_t count, DType working) {
  const bool aligned = from % to == 0 || to % from == 0;
  const int64_t parts = CountUnits(aligned ? to : to + from - 1, from);
  const auto width = static_cast<double>(from);
  const View start =
      Mul(b, Reshape(b, Iota(b, DType::kInt64, count), {count, 1}), static_cast<double>(to));
  const View index = Add(b, Div(b, start, width), Iota(b, DType::kInt64, parts));
  const View shift = Cast(b, Sub(b, Mul(b, index, width), start), working);
  View y = Cast(b, Take(b, PadRows(b, rows, parts), index, 1), working);
  y = Apply(b, MapOp::kShiftRight, {y, Max(b, Neg(b, shift), 0.0)});
  y = Apply(b, MapOp::kShiftLeft, {y, Max(b, shift, 0.0)});
  const auto mask = static_cast<int64_t>((uint64_t{1} << to) - 1);
  return Reduce(b, FoldOp::kSum, And(b, y, Cast(b, b.AddInts({mask}), working)), {2});
}

View AsRows(Builder& b, const View& x, int axis) {
  return Reshape(b, MoveAxis(x, axis, x.rank() - 1), {-1, x.shape[axis]});
}

// Undoes AsRows, for a result of this shape.
View FromRows(Builder& b, const View& rows, Shape shape, int axis) {
  std::rotate(shape.begin() + axis, shape.begin() + axis + 1, shape.end());
  return MoveAxis(Reshape(b, rows, shape), static_cast<int>(shape.size()) - 1, axis);
}

absl::StatusOr<Views> Pack(Builder& b, const Args& args) {
  const View& x = args.Input("x");
  const DType word = args.Has("output_type") ? args.Type("output_type") : DType::kUInt8;
  if (!kWordTypes.contains(word))
    return Invalid("output_type is ", word, ", but must be uint8 or uint32");
  TD_ASSIGN_OR_RETURN(const int axis, ResolveAxis("axis", args.Int("axis"), x));
  TD_ASSIGN_OR_RETURN(const Layout layout, ReadLayout(args, x.shape[axis], word));
  const Grouping& grouping = layout.grouping;
  Shape shape = x.shape;
  shape[axis] = layout.words;
  if (x.size() == 0) return Views{Full(b, word, shape, 0)};

  RequireRange(b, NamedInput(args, "x"), {.highest = grouping.radix - 1},
               absl::StrCat("codes must be from 0 to ", grouping.radix - 1));
  View groups = AsRows(b, x, axis);
  if (grouping.size() > 1) {
    const View whole = PadRows(b, groups, layout.groups * grouping.size() - x.shape[axis]);
    const View digits =
        Cast(b, Reshape(b, whole, {-1, layout.groups, grouping.size()}), layout.working);
    const View weights = Cast(b, b.AddInts(grouping.weights), layout.working);
    groups = Reduce(b, FoldOp::kSum, Mul(b, digits, weights), {2});
  }
  const View words =
      Recut(b, groups, grouping.bits, layout.word_bits, layout.words, layout.working);
  return Views{FromRows(b, Cast(b, words, word), shape, axis)};
}

absl::StatusOr<Views> Unpack(Builder& b, const Args& args) {
  const View& x = args.Input("x");
  const int64_t count = args.Int("count");
  if (count < 0) return Invalid("count is ", count, ", but must be 0 or more");
  TD_ASSIGN_OR_RETURN(const int axis, ResolveAxis("axis", args.Int("axis"), x));
  TD_ASSIGN_OR_RETURN(const Layout layout, ReadLayout(args, count, x.dtype));
  const Grouping& grouping = layout.grouping;
  if (x.shape[axis] != layout.words) {
    return Invalid("axis ", axis, " of x has ", x.shape[axis], " words, but ", count,
                   " codes take ", layout.words);
  }
  Shape shape = x.shape;
  shape[axis] = count;
  if (x.size() == 0) return Views{Full(b, DType::kUInt8, shape, 0)};

  View codes =
      Recut(b, AsRows(b, x, axis), layout.word_bits, grouping.bits, layout.groups, layout.working);
  if (!args.Has("bits")) {
    const View weights = Cast(b, b.AddInts(grouping.weights), layout.working);
    const View digits =
        Apply(b, MapOp::kFmod,
              {Div(b, Unsqueeze(b, codes, 2), weights), static_cast<double>(grouping.radix)});
    codes = MergeAxes(b, digits, 1, 3);
  }
  codes = Cast(b, codes, DType::kUInt8);
  TD_RETURN_IF_ERROR(b.status());
  return Views{FromRows(b, SliceView(codes, 1, 0, count), shape, axis)};
}

Schema& AddGrouping(Schema& schema) {
  return schema.Attr("axis", Kind::kInt, -1.0, "Each row along this axis starts a new word.")
      .Attr("bits", Kind::kInt, "The bits of a code, from 1 to 8. Or give radix and group_size.")
      .Attr("radix", Kind::kInt, "Codes are below this, from 2 to 256.")
      .Attr(
          "group_size", Kind::kInt,
          "This many codes are the digits of one number, lowest first, which takes as few bits as "
          "can hold it.");
}

}  // namespace

void AddPackingOps(Registry& ops) {
  AddGrouping(
      ops.Add("pack",
              "Packs small codes into words, lowest bits first and without gaps. Spare bits "
              "at the end of a row are 0. A code that does not fit is an error.",
              Pack)
          .Input("x", {DType::kUInt8}, "The codes."))
      .Attr("output_type", Kind::kDType, "The words' dtype: uint8, the default, or uint32.")
      .Example(
          R"({"inputs": [{"dtype": "uint8", "values": [1, 2, 15, 0]}], "attrs": {"bits": 4}})");

  AddGrouping(ops.Add("unpack", "Undoes pack, giving uint8 codes.", Unpack)
                  .Input("x", kWordTypes, "The words.")
                  .Attr("count", Kind::kInt, "How many codes a row holds.")
                  .Required())
      .Example(
          R"({"inputs": [{"dtype": "uint8", "values": [33]}], "attrs": {"count": 2, "bits": 4}})");

  ops.Add("dequantize_packed", "Decodes a tensor that is stored in one of GGUF's block formats.",
          DequantizePacked)
      .Input("x", {DType::kUInt8}, "The blocks' bytes, flat.")
      .Attr(
          "format", Kind::kString,
          "gguf: and then q1_0, q2_0, q4_0, q4_1, q5_0, q5_1, q8_0, q8_1, q2_k, q3_k, q4_k, q5_k, "
          "q6_k, q8_k, iq4_nl, iq4_xs, tq1_0, tq2_0, mxfp4 or nvfp4. The iq1, iq2 and iq3 formats "
          "are not supported.")
      .Required()
      .Attr("shape", Kind::kInts, "The result's shape. Its last size is a whole number of blocks.")
      .Required()
      .Attr("output_dtype", Kind::kDType,
            "A float dtype, float32 by default. Decoding is in float32.")
      .Example(R"({"inputs": [{"dtype": "uint8",
                               "values": [128, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16]}],
                   "attrs": {"format": "gguf:mxfp4", "shape": [32]}})");
}

}  // namespace tensord
