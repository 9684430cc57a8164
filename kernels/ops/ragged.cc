// Operators on batches of sequences of different lengths.
#include "kernels/graph/lower/rows.h"
#include "kernels/ops/checks.h"
#include "kernels/ops/ops.h"

namespace tensord {
namespace {

absl::StatusOr<Views> Unzip(Builder& b, const Args& args) {
  const Named x = NamedInput(args, "x");
  TD_ASSIGN_OR_RETURN(const Named lod, OffsetsInput(args, "lod"));
  if (!args.Has("len") && x.view.rank() == 0) return Invalid("x is a scalar, so len is needed");
  const int64_t length = args.Has("len") ? args.Int("len") : x.view.shape.back();
  if (length < 0) return Invalid("len is ", length, ", but must be 0 or more");
  return Views{SpreadSegments(b, x, lod, length)};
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
}

}  // namespace tensord
