// Operators that read rows of a table.
#include "kernels/graph/lower/rows.h"
#include "kernels/ops/checks.h"
#include "kernels/ops/ops.h"

namespace tensord {
namespace {

absl::StatusOr<Named> Table(const Args& args) {
  Named w = NamedInput(args, "w");
  if (w.view.rank() == 2) return w;
  return Invalid("w has shape ", FormatDims(w.view.shape), ", but must be [rows, width]");
}

Padding PaddingOf(const Args& args) {
  const int64_t id = args.Int("padding_idx");
  return {.enabled = id != -1, .id = id};
}

absl::StatusOr<Views> LookupTable(Builder& b, const Args& args) {
  TD_ASSIGN_OR_RETURN(const Named w, Table(args));
  return Views{LookUpRows(b, w, NamedInput(args, "ids"), PaddingOf(args))};
}

absl::Status CheckWeights(const View& weights, const View& w, const View& ids,
                          std::string_view mode) {
  if (mode != "sum") return Invalid("weights need mode \"sum\", but mode is \"", mode, "\"");
  if (weights.dtype != w.dtype) {
    return Invalid("weights is ", weights.dtype, ", but w is ", w.dtype, "; cast converts one");
  }
  if (weights.shape != ids.shape) {
    return Invalid("weights has shape ", FormatDims(weights.shape), ", but must have that of ids, ",
                   FormatDims(ids.shape));
  }
  return absl::OkStatus();
}

absl::StatusOr<Views> EmbeddingBag(Builder& b, const Args& args) {
  TD_ASSIGN_OR_RETURN(const Named w, Table(args));
  const Named ids = NamedInput(args, "ids");
  if (ids.view.rank() != (args.Has("offsets") ? 1 : 2)) {
    return Invalid("ids has shape ", FormatDims(ids.view.shape),
                   ", but must be flat with offsets, or [bags, length] without them");
  }
  std::optional<Named> offsets;
  if (args.Has("offsets")) {
    TD_ASSIGN_OR_RETURN(offsets, OffsetsInput(args, "offsets"));
  }
  const std::string_view mode = args.Choice("mode");
  std::optional<Named> weights;
  if (args.Has("weights")) {
    weights = NamedInput(args, "weights");
    TD_RETURN_IF_ERROR(CheckWeights(weights->view, w.view, ids.view, mode));
  }
  Reduction reduction = Reduction::kSum;
  if (mode == "mean") reduction = Reduction::kMean;
  if (mode == "max") reduction = Reduction::kMax;
  return Views{ReduceBags(b, w, ids, offsets, weights, reduction, PaddingOf(args))};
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
      .Example(R"({"inputs": [{"values": [[1, 2], [3, 4], [5, 6]]}, {"values": [2, 0]}]})");
  ops.AddAlias("embedding");

  ops.Add("embedding_bag",
          "Looks up rows of w and reduces each bag of them, in one pass. An empty bag gives zeros.",
          EmbeddingBag)
      .Input("w", kAnyType, "The table, [rows, width].")
      .Index("ids", "Row numbers: flat with offsets, or [bags, length] without.")
      .Index("offsets", "Where each bag starts in ids, then the number of ids.")
      .Optional()
      .Input("weights", kAnyType, "A factor for each id, of w's dtype. Needs mode sum.")
      .Optional()
      .Choice("mode", {"sum", "mean", "max"}, "sum, mean or max.")
      .Attr("padding_idx", Kind::kInt, -1.0,
            "This id counts for nothing, in the mean too; -1 for none.")
      .Example(R"({"inputs": [{"values": [[1, 2], [3, 4], [5, 6]]}, {"values": [0, 2, 1]},
                              {"values": [0, 2, 3]}], "attrs": {"mode": "mean"}})");
}

}  // namespace tensord
