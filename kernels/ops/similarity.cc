// How alike vectors are.
#include "kernels/graph/args.h"
#include "kernels/graph/lower/map.h"
#include "kernels/graph/lower/matmul.h"
#include "kernels/graph/lower/reduce.h"
#include "kernels/graph/lower/views.h"
#include "kernels/ops/ops.h"
#include "kernels/tensor/error.h"

namespace tensord {
namespace {

// x [..., rows, width] with rows of length 1. A single vector becomes one row.
View UnitRows(Builder& b, const View& x) {
  const View rows = Widen(b, x.rank() == 1 ? Unsqueeze(b, x, 0) : x);
  return UnitLength(b, rows, rows.rank() - 1, 2);
}

// The axes before a matrix's own two.
Dims BatchOf(const View& x) { return Dims(x.shape).first(std::max(x.rank() - 2, 0)); }

absl::StatusOr<Views> CosineSimilarity(Builder& b, const Args& args) {
  const View& x = args.Input("a");
  const View& y = args.Input("b");
  const auto unfit = [&](std::string_view rule) {
    return Invalid("a has shape ", FormatDims(x.shape), " and b ", FormatDims(y.shape), rule);
  };
  if (x.rank() == 0 || y.rank() == 0 || x.shape.back() != y.shape.back()) {
    return unfit(", but both must end in the same width");
  }
  if (!BroadcastShapes(BatchOf(x), BatchOf(y))) {
    return unfit(", but their axes before the last two must broadcast");
  }
  const View rows = UnitRows(b, x);
  const View others = UnitRows(b, y);
  View cosines = MatMul(b, rows, SwapAxes(others, others.rank() - 2, others.rank() - 1));
  // Rounding can carry the cosine of parallel vectors past 1, where acos has no value.
  cosines = Min(b, Max(b, cosines, -1.0), 1.0);
  if (x.rank() == 1) cosines = Select(cosines, cosines.rank() - 2, 0);
  if (y.rank() == 1) cosines = Select(cosines, cosines.rank() - 1, 0);
  return Views{Cast(b, cosines, x.dtype)};
}

}  // namespace

void AddSimilarityOps(Registry& ops) {
  ops.Add("cosine_similarity",
          "The cosine between every row of a and every row of b, [..., n, m]: from -1 to 1, and 0 "
          "beside a vector of zeros. Leading axes broadcast, and a single vector has no axis in "
          "the result, as in mat_mul. To find only the best rows of a large table, use nearest.",
          CosineSimilarity)
      .Input("a", kFloatTypes, "[..., n, width], or one vector.")
      .InputLike("b", "a", "[..., m, width], or one vector.")
      .Example(R"({"inputs": [{"values": [[1, 0], [3, 4]]}, {"values": [[2, 0], [0, 1]]}]})");
}

}  // namespace tensord
