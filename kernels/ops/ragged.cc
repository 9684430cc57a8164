// Operators on batches of sequences of different lengths.
#include "kernels/graph/lower/check.h"
#include "kernels/graph/lower/map.h"
#include "kernels/graph/lower/movement.h"
#include "kernels/graph/lower/reduce.h"
#include "kernels/graph/lower/rows.h"
#include "kernels/graph/lower/views.h"
#include "kernels/ops/checks.h"
#include "kernels/ops/ops.h"

namespace tensord {
namespace {

constexpr std::string_view kLodDoc =
    "The row at which each sequence starts, then the number of rows: from 0, never falling.";

std::string Count(int64_t count, std::string_view thing) {
  return absl::StrCat(count, " ", thing, count == 1 ? "" : "s");
}

absl::Status CheckHasRows(const View& x) {
  return x.rank() > 0 ? absl::OkStatus() : Invalid("x is a scalar, but must be [rows, ...]");
}

// The offsets into x's rows, checked.
absl::StatusOr<View> RequireLod(Builder& b, const Args& args) {
  const View& x = args.Input("x");
  TD_RETURN_IF_ERROR(CheckHasRows(x));
  TD_ASSIGN_OR_RETURN(const Named lod, OffsetsInput(args, "lod"));
  return RequireOffsets(b, lod, x.shape[0], true, "x has " + Count(x.shape[0], "row"));
}

// For operators whose x has a row for each sequence. `name` has `extra` more entries than that.
absl::Status CheckOneRowEach(const View& x, std::string_view name, const View& list, int extra) {
  if (list.size() - extra == x.shape[0]) return absl::OkStatus();
  return Invalid(name, " describes ", Count(list.size() - extra, "sequence"), ", but x has shape ",
                 FormatDims(x.shape), " and so holds ", x.shape[0]);
}

View Starts(const View& lod) { return SliceView(lod, 0, 0, lod.size() - 1); }
View Ends(const View& lod) { return SliceView(lod, 0, 1, lod.size() - 1); }
View Lengths(Builder& b, const View& lod) { return Sub(b, Ends(lod), Starts(lod)); }
View Total(Builder& b, const View& lod) {
  return Cast(b, Select(lod, 0, lod.size() - 1), DType::kInt64);
}

// Of lengths that are not negative; 0 if there are none.
View Longest(Builder& b, const View& lengths) {
  if (lengths.size() == 0) return b.AddInts({0});
  return Cast(b, Reduce(b, FoldOp::kMax, Reshape(b, lengths, {-1}), {0}), DType::kInt64);
}

View RequireLengths(Builder& b, const Named& lengths, int64_t most, std::string_view why) {
  return RequireRange(b, lengths, {.lowest = 0, .highest = most},
                      absl::StrCat(why, " (valid: 0 to ", most, ")"));
}

absl::StatusOr<int64_t> LengthOf(const Args& args) {
  const int64_t length = args.Has("length") ? args.Int("length") : args.Measured()[0];
  if (length < 0) return Invalid("length is ", length, ", but must be 0 or more");
  return length;
}

absl::StatusOr<View> PadValue(Builder& b, const Args& args) {
  if (!args.Has("pad_value")) return b.AddScalar(args.Input("x").dtype, 0);
  const View& value = args.Input("pad_value");
  if (value.size() == 1) return Reshape(b, value, {});
  return Invalid("pad_value has shape ", FormatDims(value.shape), ", but must be one number");
}

absl::StatusOr<Views> Unzip(Builder& b, const Args& args) {
  const Named x = NamedInput(args, "x");
  TD_ASSIGN_OR_RETURN(const Named lod, OffsetsInput(args, "lod"));
  if (!args.Has("len") && x.view.rank() == 0) return Invalid("x is a scalar, so len is needed");
  const int64_t length = args.Has("len") ? args.Int("len") : x.view.shape.back();
  if (length < 0) return Invalid("len is ", length, ", but must be 0 or more");
  return Views{SpreadSegments(b, x, lod, length)};
}

absl::StatusOr<Views> MeasureZip(Builder& b, const Args& args) {
  const View& x = args.Input("x");
  if (x.rank() != 2) {
    return Invalid("x has shape ", FormatDims(x.shape), ", but must be [sequences, length]");
  }
  TD_ASSIGN_OR_RETURN(const Named given, OffsetsInput(args, "lod"));
  TD_RETURN_IF_ERROR(CheckOneRowEach(x, "lod", given.view, 1));
  const View lod = RequireOffsets(b, given, x.size(), false, "x has " + Count(x.size(), "element"));
  RequireLengths(b, {"diff(lod)", Lengths(b, lod)}, x.shape[1],
                 "a row of x has " + Count(x.shape[1], "element"));
  return Views{Total(b, lod)};
}

absl::StatusOr<Views> Zip(Builder& b, const Args& args) {
  return Views{
      UnpadSegments(b, args.Input("x"), AsIndex(b, args.Input("lod")), args.Measured()[0])};
}

// The first or the last row of each sequence; any row for an empty one.
View EndRows(Builder& b, const View& x, const View& lod, bool last) {
  if (x.size() == 0) {
    Shape shape = x.shape;
    shape[0] = lod.size() - 1;
    return Full(b, x.dtype, shape, 0);
  }
  const View final_rows = Sub(b, Ends(lod), 1);
  return Take(b, x, last ? final_rows : Min(b, Starts(lod), final_rows), 0);
}

absl::StatusOr<Views> SequencePool(Builder& b, const Args& args) {
  TD_ASSIGN_OR_RETURN(const View lod, RequireLod(b, args));
  TD_ASSIGN_OR_RETURN(const View fill, PadValue(b, args));
  const View& x = args.Input("x");
  const std::string_view mode = args.Choice("mode");
  const std::optional<Reduction> reduction = ReductionCalled(mode);
  if (x.dtype == DType::kBool && reduction && !Compares(*reduction)) {
    return Invalid("x is bool, which has no ", mode, "; use max, min, first or last, or cast x");
  }
  const View y =
      reduction ? ReduceSegments(b, x, lod, *reduction) : EndRows(b, x, lod, mode == "last");
  if (reduction && !args.Has("pad_value")) return Views{y};
  Shape column(y.rank(), 1);
  column[0] = y.shape[0];
  return Views{Where(b, Reshape(b, Equal(b, Starts(lod), Ends(lod)), column), fill, y)};
}

absl::StatusOr<Views> SequenceSoftmax(Builder& b, const Args& args) {
  TD_ASSIGN_OR_RETURN(const View lod, RequireLod(b, args));
  const View& x = args.Input("x");
  return Views{Cast(b, SoftmaxSegments(b, Widen(b, x), lod), x.dtype)};
}

absl::StatusOr<Views> SequenceReverse(Builder& b, const Args& args) {
  TD_ASSIGN_OR_RETURN(const View lod, RequireLod(b, args));
  return Views{ReverseSegments(b, args.Input("x"), lod)};
}

absl::StatusOr<Views> MeasureExpand(Builder& b, const Args& args) {
  TD_RETURN_IF_ERROR(CheckHasRows(args.Input("x")));
  TD_ASSIGN_OR_RETURN(const Named lod, OffsetsInput(args, "lod"));
  TD_RETURN_IF_ERROR(CheckOneRowEach(args.Input("x"), "lod", lod.view, 1));
  return Views{Total(b, RequireOffsets(b, lod, INT64_MAX, false, "a size is an int64"))};
}

absl::StatusOr<Views> SequenceExpand(Builder& b, const Args& args) {
  return Views{
      ExpandSegments(b, args.Input("x"), AsIndex(b, args.Input("lod")), args.Measured()[0])};
}

absl::StatusOr<Views> MeasurePad(Builder& b, const Args& args) {
  TD_ASSIGN_OR_RETURN(const View lod, RequireLod(b, args));
  return Views{Longest(b, Lengths(b, lod))};
}

absl::StatusOr<Views> SequencePad(Builder& b, const Args& args) {
  TD_ASSIGN_OR_RETURN(const int64_t length, LengthOf(args));
  TD_ASSIGN_OR_RETURN(const View fill, PadValue(b, args));
  View lod;
  if (args.Has("length")) {
    TD_ASSIGN_OR_RETURN(lod, RequireLod(b, args));
  } else {
    lod = AsIndex(b, args.Input("lod"));
  }
  const View lengths = Cast(b, Lengths(b, lod), DType::kInt64);
  if (args.Has("length")) {
    RequireLengths(b, {"diff(lod)", lengths}, length, "no sequence may be longer than length");
  }
  return Views{PadSegmentRows(b, args.Input("x"), lod, length, fill), lengths};
}

absl::StatusOr<Views> MeasureUnpad(Builder& b, const Args& args) {
  const View& x = args.Input("x");
  const Named given = NamedInput(args, "lengths");
  if (x.rank() < 2) {
    return Invalid("x has shape ", FormatDims(x.shape), ", but must be [sequences, length, ...]");
  }
  if (given.view.rank() != 1) {
    return Invalid("lengths has shape ", FormatDims(given.view.shape), ", but must be flat");
  }
  TD_RETURN_IF_ERROR(CheckOneRowEach(x, "lengths", given.view, 0));
  if (Product(x.shape, 0, 2) == INT64_MAX) {
    return Invalid("x has shape ", FormatDims(x.shape), ", whose number of rows overflows");
  }
  const View lengths =
      RequireLengths(b, given, x.shape[1], "each sequence of x has " + Count(x.shape[1], "row"));
  const View ends = Scan(b, FoldOp::kSum, Cast(b, lengths, DType::kInt64), 0);
  const View lod = Concat(b, {b.AddInts({0}), ends}, 0);
  return Views{Total(b, lod), lod};
}

absl::StatusOr<Views> SequenceUnpad(Builder& b, const Args& args) {
  const View& lod = args.Carried(0);
  return Views{UnpadSegments(b, args.Input("x"), lod, args.Measured()[0]), lod};
}

absl::StatusOr<Views> MeasureMask(Builder& b, const Args& args) {
  return Views{Longest(
      b, RequireLengths(b, NamedInput(args, "lengths"), INT64_MAX, "a length is never negative"))};
}

absl::StatusOr<Views> SequenceMask(Builder& b, const Args& args) {
  TD_ASSIGN_OR_RETURN(const int64_t length, LengthOf(args));
  View lengths = args.Input("lengths");
  if (args.Has("length")) {
    lengths = RequireLengths(b, {"lengths", lengths}, length, absl::StrCat("length is ", length));
  }
  const DType dtype = args.Has("dtype") ? args.Type("dtype") : DType::kBool;
  if (lengths.size() == 0) {
    lengths.shape.push_back(length);
    return Views{b.NewValue(dtype, lengths.shape)};
  }
  const View column = Unsqueeze(b, Cast(b, lengths, DType::kInt64), lengths.rank());
  return Views{Cast(b, Less(b, Iota(b, DType::kInt64, length), column), dtype)};
}

Schema& AddSequenceOp(Registry& ops, std::string_view name, std::string_view doc, Lowering lowering,
                      DTypeSet dtypes) {
  return ops.Add(name, doc, lowering)
      .Input("x", dtypes, "The rows of all sequences, one after another: [rows, ...].")
      .AlsoCalled({"data", "input"})
      .Index("lod", kLodDoc);
}

}  // namespace

void AddRaggedOps(Registry& ops) {
  ops.Add("unzip",
          "Spreads x over rows of one length: row i is x's flat elements lod[i] to lod[i+1], cut "
          "or padded with zeros to len.",
          Unzip)
      .Input("x", kAnyType, "The elements, of any shape.")
      .AlsoCalled({"data", "input"})
      .Index("lod", "Offsets into x's elements: from 0, never falling, at most x's size.")
      .Attr("len", Kind::kInt, "The length of a row; by default x's last size.")
      .Example(R"({"inputs": [{"values": [1, 2, 3, 4]}, {"values": [0, 3, 3, 4]}],
                   "attrs": {"len": 3}})");

  ops.Add("zip",
          "The inverse of unzip: the first lod[i+1] - lod[i] elements of each row i of x, as one "
          "flat list. A sequence longer than a row is an error.",
          Zip)
      .Input("x", kAnyType, "The padded rows, [sequences, length].")
      .AlsoCalled({"data", "input"})
      .Index("lod", "Offsets into the result: from 0, never falling, one more than x has rows.")
      .SizedBy({.lowering = MeasureZip})
      .Example(R"({"inputs": [{"values": [[1, 2, 3], [4, 0, 0]]}, {"values": [0, 3, 4]}]})");

  AddSequenceOp(ops, "sequence_pool",
                "Reduces each sequence to one row, giving [sequences, ...]. Integers add in 64 "
                "bits, and their mean and sqrt truncate.",
                SequencePool, kAnyType)
      .Choice("mode", {"sum", "mean", "sqrt", "max", "min", "first", "last"},
              "sum, mean, sqrt (the sum over the root of the length), max, min, first or last.")
      .InputLike("pad_value", "x", "What an empty sequence gives; 0 by default.")
      .Optional()
      .Example(R"({"inputs": [{"values": [[1], [0], [1]]}, {"values": [0, 2, 2, 3]}],
                   "attrs": {"mode": "max"}})");

  AddSequenceOp(ops, "sequence_softmax",
                "The softmax over the rows of each sequence, for each column by itself.",
                SequenceSoftmax, kFloatTypes)
      .Example(R"({"inputs": [{"values": [1, 2, 3, 1, 1]}, {"values": [0, 3, 5]}]})");

  AddSequenceOp(ops, "sequence_reverse", "Reverses the rows within each sequence.", SequenceReverse,
                kAnyType)
      .Example(R"({"inputs": [{"values": [1, 2, 3, 4, 5]}, {"values": [0, 3, 5]}]})");

  ops.Add("sequence_expand", "Repeats row i of x as often as sequence i is long.", SequenceExpand)
      .Input("x", kAnyType, "A row for each sequence: [sequences, ...].")
      .AlsoCalled({"data", "input"})
      .Index("lod", kLodDoc)
      .SizedBy({.lowering = MeasureExpand})
      .Example(R"({"inputs": [{"values": [[1], [2], [3]]}, {"values": [0, 2, 2, 5]}]})");

  AddSequenceOp(ops, "sequence_pad",
                "Pads the sequences to one length, giving y [sequences, length, ...] and, if asked "
                "for, their own int64 lengths.",
                SequencePad, kAnyType)
      .Attr("length", Kind::kInt,
            "By default that of the longest sequence. One that is shorter than that is an error.")
      .InputLike("pad_value", "x", "What to pad with; 0 by default.")
      .Optional()
      .Outputs({"y", "lengths"}, 1)
      .SizedBy({.lowering = MeasurePad, .unless = "length"})
      .Example(R"({"inputs": [{"values": [1, 2, 3]}, {"values": [0, 2, 3]}],
                   "attrs": {"length": 3}})");

  ops.Add("sequence_unpad",
          "The inverse of sequence_pad: the first lengths[i] rows of each x[i], giving y [rows, "
          "...] and, if asked for, its int64 lod.",
          SequenceUnpad)
      .Input("x", kAnyType, "The padded sequences, [sequences, length, ...].")
      .AlsoCalled({"data", "input"})
      .Index("lengths", "One for each sequence, from 0 to x's length.")
      .Outputs({"y", "lod"}, 1)
      .SizedBy({.lowering = MeasureUnpad, .carried = 1})
      .Example(R"({"inputs": [{"values": [[1, 2, 0], [3, 0, 0]]}, {"values": [2, 1]}]})");

  ops.Add("sequence_mask",
          "Marks the positions that sequences fill: y[..., j] is whether j < lengths[...].",
          SequenceMask)
      .Index("lengths", "The lengths of the sequences, of any shape.")
      .AlsoCalled({"x"})
      .Attr("length", Kind::kInt,
            "By default the largest of the lengths. One that is less than that is an error.")
      .Attr("dtype", Kind::kDType, "The result's dtype; bool by default.")
      .SizedBy({.lowering = MeasureMask, .unless = "length"})
      .Example(R"({"inputs": [{"dtype": "int64", "values": [2, 0, 3]}], "attrs": {"length": 4}})");
}

}  // namespace tensord
