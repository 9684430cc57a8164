// Work along axes. Operands may have any strides, and results keep x's dtype unless they say so.
#ifndef TENSORD_KERNELS_GRAPH_LOWER_REDUCE_H_
#define TENSORD_KERNELS_GRAPH_LOWER_REDUCE_H_

#include <optional>

#include "kernels/graph/builder.h"
#include "kernels/graph/primitives/fold_op.h"

namespace tensord {

// `axes` are distinct, in any order. With `keep` they stay, with size 1.
View Reduce(Builder& b, FoldOp op, const View& x, Dims axes, bool keep = false);

// The int64 position of the first (or last) largest or smallest element, without `axis`, which is
// not empty. `op` is kMax or kMin.
View ArgReduce(Builder& b, FoldOp op, const View& x, int axis, bool last = false);

// Running results; not for kMean.
View Scan(Builder& b, FoldOp op, const View& x, int axis, bool exclusive = false,
          bool reverse = false);

View Softmax(Builder& b, const View& x, int axis, bool log = false);

// The k first elements along `axis` in a stable order, in which NaN is the largest. With the axis's
// size for k it is a sort. `indices` are int64.
struct Ranked {
  View values;
  View indices;
};
Ranked TopK(Builder& b, const View& x, int axis, int64_t k, bool descending);

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_LOWER_REDUCE_H_
