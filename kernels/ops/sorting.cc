// Operators that put elements in order.
#include "kernels/graph/lower/map.h"
#include "kernels/graph/lower/movement.h"
#include "kernels/graph/lower/reduce.h"
#include "kernels/graph/lower/views.h"
#include "kernels/ops/checks.h"
#include "kernels/ops/ops.h"

namespace tensord {
namespace {

absl::StatusOr<Views> TopKOp(Builder& b, const Args& args) {
  const View& x = args.Input("x");
  TD_ASSIGN_OR_RETURN(const int axis, ResolveAxis("axis", args.Int("axis"), x));
  const int64_t k = args.Int("k");
  if (k < 0 || k > x.shape[axis]) {
    return Invalid("k is ", k, ", but must be from 0 to ", x.shape[axis], ", the size of axis ",
                   axis, " of x");
  }
  const Ranked best = TopK(b, x, axis, k, args.Bool("largest"));
  return Views{best.values, best.indices};
}

absl::StatusOr<Views> SortOp(Builder& b, const Args& args) {
  const View& x = args.Input("x");
  TD_ASSIGN_OR_RETURN(const int axis, ResolveAxis("axis", args.Int("axis"), x));
  if (!args.Wants(1)) return Views{Sort(b, x, axis, args.Bool("descending"))};
  const Ranked sorted = TopK(b, x, axis, x.shape[axis], args.Bool("descending"));
  return Views{sorted.values, sorted.indices};
}

absl::StatusOr<Views> Argsort(Builder& b, const Args& args) {
  const View& x = args.Input("x");
  TD_ASSIGN_OR_RETURN(const int axis, ResolveAxis("axis", args.Int("axis"), x));
  return Views{TopK(b, x, axis, x.shape[axis], args.Bool("descending")).indices};
}

// The inverse of each permutation along `axis`, applied to `values`.
View Unsort(Builder& b, const View& order, const View& values, int axis) {
  return ScatterAlong(b, Full(b, values.dtype, order.shape, 0), order, values, axis, Combine::kSet);
}

// Each has the shape of the keys, [rows, count].
struct Classes {
  View order;   // Sorts each row.
  View starts;  // In that order, whether a key differs from the one before.
  View ranks;   // For each key, how many different ones of its row are less.
};

Classes Classify(Builder& b, const View& keys) {
  const int64_t count = keys.shape[1];
  const Ranked sorted = TopK(b, keys, 1, count, false);
  const View before = SliceView(sorted.values, 1, 0, count - 1);
  const View after = SliceView(sorted.values, 1, 1, count - 1);
  View same = Equal(b, before, after);
  // NaNs come last, so whatever follows one is another.
  if (kFloatTypes.contains(keys.dtype)) same = Or(b, same, Apply(b, MapOp::kIsNan, {before}));
  const View starts = Concat(b, {Full(b, DType::kBool, {keys.shape[0], 1}, 1), Not(b, same)}, 1);
  const View ranks = Sub(b, Scan(b, FoldOp::kSum, Cast(b, starts, DType::kInt64), 1), 1.0);
  return {sorted.indices, starts, Unsort(b, sorted.indices, ranks, 1)};
}

// The things that `unique` compares lie along `axis` of `x`.
struct Slices {
  View x;
  int axis = 0;

  int64_t count() const { return x.shape[axis]; }
};

absl::StatusOr<Slices> SlicesOf(Builder& b, const Args& args) {
  const View& x = args.Input("x");
  if (!args.Has("axis")) return Slices{Reshape(b, x, {x.size()}), 0};
  TD_ASSIGN_OR_RETURN(const int axis, ResolveAxis("axis", args.Int("axis"), x));
  return Slices{x, axis};
}

// Returns the number of classes, and carries Classes::order, where in it each class begins, and
// Classes::ranks.
absl::StatusOr<Views> MeasureUnique(Builder& b, const Args& args) {
  TD_ASSIGN_OR_RETURN(const Slices slices, SlicesOf(b, args));
  if (slices.x.size() == 0) return Views(4, b.AddInts({std::min<int64_t>(slices.count(), 1)}));
  const int64_t count = slices.count();
  View keys = Reshape(b, MoveAxis(slices.x, slices.axis, slices.x.rank() - 1), {-1, count});
  constexpr int64_t kMostSlices = int64_t{1} << 31;
  if (keys.shape[0] > 1 && count > kMostSlices) {
    return Invalid("x has ", count, " slices along axis ", slices.axis, ", but at most ",
                   kMostSlices, " can be compared");
  }
  // Two ranks side by side make one key that orders the pair, so each round halves the rows.
  Classes classes = Classify(b, keys);
  while (b.ok() && keys.shape[0] > 1) {
    const int64_t pairs = keys.shape[0] / 2;
    const View high = SliceView(classes.ranks, 0, 0, pairs, 2);
    const View low = SliceView(classes.ranks, 0, 1, pairs, 2);
    View joined = Add(b, Mul(b, high, static_cast<double>(count)), low);
    if (keys.shape[0] % 2 != 0) {
      joined = Concat(b, {joined, SliceView(classes.ranks, 0, 2 * pairs, 1)}, 0);
    }
    keys = joined;
    classes = Classify(b, keys);
  }
  const Found found = FindTrue(b, classes.starts);
  return Views{found.count, Reshape(b, classes.order, {count}), found.positions,
               Reshape(b, classes.ranks, {count})};
}

absl::StatusOr<Views> Unique(Builder& b, const Args& args) {
  TD_ASSIGN_OR_RETURN(const Slices slices, SlicesOf(b, args));
  const int64_t classes = args.Measured()[0];
  if (slices.x.size() == 0) {
    // There are no slices, or all are alike in being empty.
    const bool inverse = args.Wants(2);
    return Views{SliceView(slices.x, slices.axis, 0, classes), Full(b, DType::kInt64, {classes}, 0),
                 Full(b, DType::kInt64, {inverse ? slices.count() : 0}, 0),
                 BroadcastTo(b, b.AddInts({slices.count()}), {classes})};
  }
  const View begins = SliceView(args.Carried(1), 0, 0, classes);
  const View ends =
      Concat(b, {SliceView(begins, 0, 1, classes - 1), b.AddInts({slices.count()})}, 0);
  // The sort is stable, so each class begins with its first member.
  View firsts = Take(b, args.Carried(0), begins, 0);
  View counts = Sub(b, ends, begins);
  View inverse = args.Carried(2);
  if (!args.Bool("sorted")) {
    const Ranked met = TopK(b, firsts, 0, classes, false);
    firsts = met.values;
    counts = Take(b, counts, met.indices, 0);
    inverse = Take(b, Unsort(b, met.indices, Iota(b, DType::kInt64, classes), 0), inverse, 0);
  }
  return Views{Take(b, slices.x, firsts, slices.axis), firsts, inverse, counts};
}

}  // namespace

void AddSortingOps(Registry& ops) {
  ops.Add("top_k",
          "The k largest or smallest elements along an axis, best first, and their int64 "
          "positions. Of equals the earlier comes first, and NaN is the largest value.",
          TopKOp)
      .Input("x", kAnyType, "The tensor to choose from.")
      .Attr("k", Kind::kInt, "How many to take; at most the size of the axis.")
      .Required()
      .Attr("axis", Kind::kInt, -1.0, "The axis to choose along.")
      .Attr("largest", Kind::kBool, 1.0, "False takes the smallest.")
      .Attr("sorted", Kind::kBool, 1.0, "Makes no difference: the results are always in order.")
      .Outputs({"values", "indices"}, 2)
      .Example(R"({"inputs": [{"values": [0, 1, 0, 1]}], "attrs": {"k": 3}})");

  constexpr std::string_view kSortExample = R"({"inputs": [{"values": [[1, 0, 1], [0, 1, 0]]}]})";
  ops.Add("sort",
          "Sorts along an axis. Equals keep their order, -0 equals 0, and NaN is the largest "
          "value. Asking for the output indices, which is argsort's, makes it slower.",
          SortOp)
      .Input("x", kAnyType, "The tensor to sort.")
      .Attr("axis", Kind::kInt, -1.0, "The axis to sort along.")
      .Attr("descending", Kind::kBool, 0.0, "Puts the largest first.")
      .Outputs({"y", "indices"}, 1)
      .Example(kSortExample);

  ops.Add("argsort", "The int64 positions that sort takes its elements from.", Argsort)
      .Input("x", kAnyType, "The tensor to sort.")
      .Attr("axis", Kind::kInt, -1.0, "The axis to sort along.")
      .Attr("descending", Kind::kBool, 0.0, "Puts the largest first.")
      .Example(kSortExample);

  ops.Add("unique",
          "The different elements of x, flat, or its different slices along an axis. The int64 "
          "outputs say where each first occurs (indices), which of them each element or slice of "
          "x is (inverse_indices), and how often each occurs (counts). All NaNs are alike, and so "
          "are -0 and 0.",
          Unique)
      .Input("x", kAnyType, "The tensor to search.")
      .Attr("axis", Kind::kInt, "Compares whole slices along this axis, element by element.")
      .Attr("sorted", Kind::kBool, 1.0, "False lists them as they first occur, not rising.")
      .Outputs({"y", "indices", "inverse_indices", "counts"}, 1)
      .SizedBy({.lowering = MeasureUnique, .carried = 3})
      .Example(R"({"inputs": [{"values": [1, 0, 1, 1]}]})");
}

}  // namespace tensord
