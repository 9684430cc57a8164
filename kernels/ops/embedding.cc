// Operators on the rows of a table.
#include <cmath>

#include "kernels/graph/lower/check.h"
#include "kernels/graph/lower/map.h"
#include "kernels/graph/lower/movement.h"
#include "kernels/graph/lower/reduce.h"
#include "kernels/graph/lower/rows.h"
#include "kernels/graph/lower/views.h"
#include "kernels/graph/primitives/nearest.h"
#include "kernels/graph/primitives/quantized_rows.h"
#include "kernels/ops/checks.h"
#include "kernels/ops/ops.h"

namespace tensord {
namespace {

constexpr std::string_view kBitsDoc =
    "8 or 4 if w is from quantize_rows, and then the result is float32; 0 for a plain table.";

absl::StatusOr<Named> Table(const Args& args) {
  Named w = NamedInput(args, "w");
  if (w.view.rank() == 2) return w;
  return Invalid("w has shape ", FormatDims(w.view.shape), ", but must be [rows, width]");
}

// How to read the table: its padding id, and its bits.
absl::StatusOr<GatherReduce> ReadingOf(const Args& args, const View& w) {
  const int64_t id = args.Int("padding_idx");
  const int64_t bits = args.Int("bits");
  if (bits != 0 && bits != 4 && bits != 8)
    return Invalid("bits is ", bits, ", but must be 8, 4 or 0");
  const GatherReduce op{.padding = {.enabled = id != -1, .id = id}, .bits = static_cast<int>(bits)};
  if (bits == 0) return op;
  if (w.dtype != DType::kUInt8) {
    return Invalid("w is ", w.dtype, ", but with bits it must be uint8, from quantize_rows");
  }
  if (w.shape[1] < TrailerBytes(op.bits) || w.shape[1] > INT64_MAX / 2) {
    return Invalid("w has shape ", FormatDims(w.shape), ", but a row of ", bits,
                   " bits holds its codes and then ", TrailerBytes(op.bits),
                   " bytes of scale and bias");
  }
  return op;
}

absl::StatusOr<Views> LookupTable(Builder& b, const Args& args) {
  TD_ASSIGN_OR_RETURN(const Named w, Table(args));
  TD_ASSIGN_OR_RETURN(const GatherReduce op, ReadingOf(args, w.view));
  return Views{LookUpRows(b, w, NamedInput(args, "ids"), op.padding, op.bits)};
}

absl::Status CheckWeights(const View& weights, const View& w, const View& ids,
                          const GatherReduce& op) {
  if (op.reduction != Reduction::kSum) {
    return Invalid("weights need mode \"sum\", but mode is \"", NameOf(op.reduction), "\"");
  }
  if (weights.dtype != (op.bits != 0 ? DType::kFloat32 : w.dtype)) {
    return Invalid("weights is ", weights.dtype, ", but w ",
                   op.bits != 0 ? "reads as float32" : absl::StrCat("is ", w.dtype),
                   "; cast converts one");
  }
  if (weights.shape != ids.shape) {
    return Invalid("weights has shape ", FormatDims(weights.shape), ", but must have that of ids, ",
                   FormatDims(ids.shape));
  }
  return absl::OkStatus();
}

absl::StatusOr<Views> EmbeddingBag(Builder& b, const Args& args) {
  TD_ASSIGN_OR_RETURN(const Named w, Table(args));
  TD_ASSIGN_OR_RETURN(GatherReduce op, ReadingOf(args, w.view));
  op.reduction = *ReductionCalled(args.Choice("mode"));
  const Named ids = NamedInput(args, "ids");
  if (ids.view.rank() != (args.Has("offsets") ? 1 : 2)) {
    return Invalid("ids has shape ", FormatDims(ids.view.shape),
                   ", but must be flat with offsets, or [bags, length] without them");
  }
  std::optional<Named> offsets;
  if (args.Has("offsets")) {
    TD_ASSIGN_OR_RETURN(offsets, OffsetsInput(args, "offsets"));
  }
  std::optional<Named> weights;
  if (args.Has("weights")) {
    weights = NamedInput(args, "weights");
    TD_RETURN_IF_ERROR(CheckWeights(weights->view, w.view, ids.view, op));
  }
  return Views{ReduceBags(b, w, ids, offsets, weights, op)};
}

absl::StatusOr<Views> QuantizeTable(Builder& b, const Args& args) {
  TD_ASSIGN_OR_RETURN(const Named w, Table(args));
  const int64_t bits = args.Int("bits");
  if (bits != 4 && bits != 8) return Invalid("bits is ", bits, ", but must be 8 or 4");
  const QuantizeRows op{.bits = static_cast<int>(bits)};
  const int64_t width = w.view.shape[1];
  if (bits == 4 && width % 2 != 0) {
    return Invalid("w has shape ", FormatDims(w.view.shape),
                   ", but its width must be even for 4 bits");
  }
  int64_t row_bytes = 0;
  if (__builtin_add_overflow(CodeBytes(op.bits, width), TrailerBytes(op.bits), &row_bytes)) {
    return Invalid("w has shape ", FormatDims(w.view.shape), ", and the result's width overflows");
  }
  const View rows = Dense(b, Cast(b, w.view, DType::kFloat32));
  return Views{b.Emit(op, {rows}, DType::kUInt8, {rows.shape[0], row_bytes})};
}

absl::StatusOr<Views> UpdateRows(Builder& b, const Args& args) {
  const View& w = args.Input("w");
  const Named ids = NamedInput(args, "ids");
  const View& rows = args.Input("rows");
  if (w.rank() == 0) return Invalid("w is a scalar, but must be [rows, ...]");
  Shape wanted = ids.view.shape;
  wanted.insert(wanted.end(), w.shape.begin() + 1, w.shape.end());
  if (rows.shape != wanted) {
    return Invalid("rows has shape ", FormatDims(rows.shape), ", but must be ", FormatDims(wanted),
                   ": ids' shape, and then that of a row of w");
  }
  const View places = RequireRange(b, ids, {.lowest = 0, .highest = w.shape[0] - 1},
                                   RowsRule("w", w.shape[0]), "INDEX_OUT_OF_RANGE");
  if (rows.size() == 0 || w.size() == 0) return Views{w};
  const View y = ScatterRows(b, MergeAxes(b, w, 1, w.rank()), Reshape(b, places, {-1}),
                             Reshape(b, rows, {places.size(), -1}),
                             args.Choice("mode") == "add" ? Combine::kAdd : Combine::kSet);
  return Views{Reshape(b, y, w.shape)};
}

// As Nearest takes it, for queries whose shape is `batch` but for the last axis.
absl::StatusOr<View> Excluded(Builder& b, const Args& args, Dims batch, int64_t rows) {
  const int64_t queries = Product(batch, 0, static_cast<int>(batch.size()));
  if (!args.Has("exclude")) return b.NewValue(DType::kInt64, {queries, 0});
  Named exclude = NamedInput(args, "exclude");
  const int64_t each = exclude.view.rank() == 0 ? 1 : exclude.view.shape.back();
  Shape shape(batch.begin(), batch.end());
  shape.push_back(each);
  if (BroadcastShapes(exclude.view.shape, shape) != shape) {
    return Invalid("exclude has shape ", FormatDims(exclude.view.shape), ", but must be ",
                   FormatDims(shape), ", with a list for each query, or one flat list for all");
  }
  View ids =
      Cast(b,
           RequireRange(b, exclude, {.lowest = -1, .highest = rows - 1},
                        RowsRule("w", rows) + ", and -1 stands for none", "INDEX_OUT_OF_RANGE"),
           DType::kInt64);
  if (each > 1) ids = TopK(b, ids, ids.rank() - 1, each, false).values;
  return Dense(b, Reshape(b, BroadcastTo(b, ids, shape), {queries, each}));
}

absl::StatusOr<Views> FindNearest(Builder& b, const Args& args) {
  TD_ASSIGN_OR_RETURN(const Named table, Table(args));
  View w = table.view;
  const View& queries = args.Input("queries");
  if (queries.rank() == 0 || queries.shape.back() != w.shape[1]) {
    return Invalid("queries has shape ", FormatDims(queries.shape), ", but must end in ",
                   w.shape[1], ", the width of w");
  }
  const int64_t k = args.Int("k");
  if (k < 0) return Invalid("k is ", k, ", but must be 0 or more");
  const std::string_view name = args.Choice("metric");
  const Metric metric = name == "dot" ? Metric::kDot : name == "l2" ? Metric::kL2 : Metric::kCosine;
  Shape shape(queries.shape.begin(), queries.shape.end() - 1);
  TD_ASSIGN_OR_RETURN(const View exclude, Excluded(b, args, shape, w.shape[0]));
  shape.push_back(k);
  const double worst = metric == Metric::kL2 ? INFINITY : -INFINITY;
  Views nothing = {Full(b, w.dtype, shape, worst), Full(b, DType::kInt64, shape, -1)};
  if (!b.ok() || nothing[0].size() == 0 || w.shape[0] == 0) return nothing;

  // Rows of no width all tie, so the first few are enough.
  if (w.shape[1] == 0) w.shape[0] = std::min(w.shape[0], k + exclude.shape[1]);
  const int64_t count = exclude.shape[0];
  const int64_t found = std::min(k, w.shape[0]);
  const View wide = Dense(b, Reshape(b, Widen(b, queries), {count, w.shape[1]}));
  Views results = {b.NewValue(wide.dtype, {count, found}),
                   b.NewValue(DType::kInt64, {count, found})};
  const size_t pairs = SaturatingMul(count, w.shape[0]);
  b.Emit(
      {.primitive = Nearest{.metric = metric},
       .inputs = {Dense(b, w), wide, exclude},
       .outputs = results,
       .work_bytes = SaturatingAdd(SaturatingAdd(w.bytes(), SaturatingMul(results[1].bytes(), 64)),
                                   SaturatingMul(pairs, w.shape[1] / 2 + 8))});
  results[0] = Cast(b, results[0], w.dtype);
  for (size_t i = 0; i < results.size(); ++i) {
    if (found < k) {
      const View rest = SliceView(Reshape(b, nothing[i], {count, k}), 1, 0, k - found);
      results[i] = Concat(b, {results[i], rest}, 1);
    }
    results[i] = Reshape(b, results[i], shape);
  }
  return results;
}

}  // namespace

void AddEmbeddingOps(Registry& ops) {
  ops.Add("lookup_table",
          "Looks up one row of w for each id. The result has ids' shape plus w's row length. Also "
          "called embedding.",
          LookupTable)
      .Input("w", kAnyType, "The table, [rows, width].")
      .Index("ids", "Row numbers, of any shape. One outside the table is an error.")
      .Attr("padding_idx", Kind::kInt, -1.0, "This id gives a row of zeros; -1 for none.")
      .Attr("bits", Kind::kInt, 0.0, kBitsDoc)
      .Example(R"({"inputs": [{"values": [[1, 2], [3, 4], [5, 6]]}, {"values": [2, 0]}]})");
  ops.AddAlias("embedding");

  ops.Add("embedding_bag",
          "Looks up rows of w and reduces each bag of them, in one pass. An empty bag gives zeros.",
          EmbeddingBag)
      .Input("w", kAnyType, "The table, [rows, width].")
      .Index("ids", "Row numbers: flat with offsets, or [bags, length] without.")
      .Index("offsets", "Where each bag starts in ids, then the number of ids.")
      .Optional()
      .Input("weights", kAnyType, "A factor for each id, of the result's dtype. Needs mode sum.")
      .Optional()
      .Choice("mode", {"sum", "mean", "max"}, "sum, mean or max.")
      .Attr("padding_idx", Kind::kInt, -1.0,
            "This id counts for nothing, in the mean too; -1 for none.")
      .Attr("bits", Kind::kInt, 0.0, kBitsDoc)
      .Example(R"({"inputs": [{"values": [[1, 2], [3, 4], [5, 6]]}, {"values": [0, 2, 1]},
                              {"values": [0, 2, 3]}], "attrs": {"mode": "mean"}})");

  ops.Add("quantize_rows",
          "Packs each row of w into uint8 for lookup_table and embedding_bag, in FBGEMM's fused "
          "layout, which PyTorch uses too: the row's codes, its scale, and its bias, which is its "
          "smallest element. An element reads back as code * scale + bias. With 8 bits a row is "
          "width codes and two little-endian float32. With 4 it is width / 2 bytes, the earlier "
          "code in the low half of each, and two float16. A row with NaN, or whose scale or bias "
          "overflows, reads back as NaN.",
          QuantizeTable)
      .Input("w", kFloatTypes, "The table, [rows, width]. For 4 bits the width must be even.")
      .AlsoCalled({"x"})
      .Attr("bits", Kind::kInt, 8.0, "8 or 4.")
      .Example(R"({"inputs": [{"values": [[0, 1, 2, 3], [5, 5, 5, 5]]}]})");

  ops.Add("nearest",
          "Finds the k best rows of w for each query, by an exact search that never holds all "
          "scores. Gives their scores and int64 ids, each [..., k]: the best first, and of equal "
          "ones the lower id. NaN counts as the largest score. If fewer than k rows are left, the "
          "remaining ids are -1, with the score -infinity, or infinity for l2.",
          FindNearest)
      .Input("w", kFloatTypes, "The table, [rows, width].")
      .InputLike("queries", "w", "One vector of w's width, or any number: [..., width].")
      .Attr("k", Kind::kInt, "How many rows to find for each query.")
      .Required()
      .Choice(
          "metric", {"dot", "cosine", "l2"},
          "The largest dot product, the largest cosine (0 beside a vector of zeros), or l2, the "
          "smallest Euclidean distance.")
      .Index("exclude",
             "Ids to leave out: [..., n] with a list for each query, or one flat list for all. -1 "
             "stands for none.")
      .Optional()
      .Outputs({"scores", "ids"}, 2)
      .Example(R"({"inputs": [{"values": [[1, 0], [0, 1], [1, 1]]}, {"values": [[2, 1]]}],
                   "attrs": {"k": 2}})");

  ops.Add("update_rows",
          "w with some rows set, or added to. Stored over a resident w, it writes in place and "
          "costs only those rows, while each reader sees the old table or the new one.",
          UpdateRows)
      .Input("w", kAnyType, "The table, [rows, ...].")
      .Index("ids", "Row numbers, of any shape. One outside the table is an error.")
      .InputLike("rows", "w", "A row for each id: ids' shape, and then that of a row of w.")
      .Choice("mode", {"set", "add"}, "set, where the last of repeated ids wins, or add, in order.")
      .Example(R"({"inputs": [{"values": [[1, 2], [3, 4], [5, 6]]}, {"values": [2]},
                              {"values": [[7, 8]]}]})");
}

}  // namespace tensord
