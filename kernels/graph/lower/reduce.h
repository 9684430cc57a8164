// Work along axes. Operands may have any strides, and results keep x's dtype unless they say so.
#ifndef TENSORD_KERNELS_GRAPH_LOWER_REDUCE_H_
#define TENSORD_KERNELS_GRAPH_LOWER_REDUCE_H_

#include <optional>

#include "kernels/graph/builder.h"
#include "kernels/graph/primitives/reduction.h"

namespace tensord {

// `axes` are distinct, in any order. With `keep` they stay, with size 1.
View Reduce(Builder& b, FoldOp op, const View& x, Dims axes, bool keep = false);
// The same of the magnitudes or the squares, in one pass if it is a sum or a mean of floats.
View Reduce(Builder& b, FoldOp op, Summand summand, const View& x, Dims axes, bool keep = false);

// The int64 position of the first (or last) largest or smallest element, without `axis`, which is
// not empty. `op` is kMax or kMin.
View ArgReduce(Builder& b, FoldOp op, const View& x, int axis, bool last = false);

// Running results; not for kMean.
View Scan(Builder& b, FoldOp op, const View& x, int axis, bool exclusive = false,
          bool reverse = false);
// The running log(sum(exp(x))) of floats.
View ScanLogSumExp(Builder& b, const View& x, int axis);

View Softmax(Builder& b, const View& x, int axis, bool log = false);

// Of floats over `axes`, which stay with size 1. Accurate under a large common offset. Half floats
// give float32.
struct Moments {
  View mean;
  View variance;  // Of the population.
  View centered;  // x - mean.
};
Moments MomentsOf(Builder& b, const View& x, Dims axes);

// NormalizeRows for x [rows, length] of any length. All operands are float32, or all float64.
struct Normalization {
  Norm norm = Norm::kStandard;
  double epsilon = 0;
  std::optional<View> scale;  // [groups, channels].
  std::optional<View> bias;   // The same; needs a scale.
  bool statistics = false;    // Whether to set `mean` and `inverse_deviation`; for kStandard.
};
struct Normalized {
  View y;
  View mean;               // [rows].
  View inverse_deviation;  // [rows].
};
Normalized Normalize(Builder& b, const View& x, const Normalization& how);

// Floats over their Lp norm along `axis`, where p is 1 or 2. A line of zeros stays.
View UnitLength(Builder& b, const View& x, int axis, int p);

// The k first elements along `axis` in a stable order, in which NaN is the largest. With the axis's
// size for k it is a sort. `indices` are int64.
struct Ranked {
  View values;
  View indices;
};
Ranked TopK(Builder& b, const View& x, int axis, int64_t k, bool descending);
// Only the values of a sort, which is faster.
View Sort(Builder& b, const View& x, int axis, bool descending);

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_LOWER_REDUCE_H_
