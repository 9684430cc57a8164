// Joining, picking and placing elements of any dtype. Operands may have any strides. Indices are
// int32 or int64 and in range, by RequireIndices or by construction; a negative one counts from the
// end.
#ifndef TENSORD_KERNELS_GRAPH_LOWER_MOVEMENT_H_
#define TENSORD_KERNELS_GRAPH_LOWER_MOVEMENT_H_

#include "kernels/graph/builder.h"
#include "kernels/graph/primitives/combine.h"

namespace tensord {

// A part of a larger tensor of the same rank.
struct Placed {
  View view;
  Shape corner;          // Where its first element goes.
  uint32_t flipped = 0;  // Bit i: it is read backwards along axis i.
};
// A tensor of `shape`, in one pass. There is a part at least; together they cover it exactly once.
View Assemble(Builder& b, Dims shape, absl::Span<const Placed> parts);

// One or more parts, of one dtype, and of one shape but for `axis`.
View Concat(Builder& b, const Views& parts, int axis);

// Adds before[i] and after[i] elements, 0 or more, along axis i. `fill` is a scalar of x's dtype.
View Pad(Builder& b, const View& x, Dims before, Dims after, const View& fill);

View Flip(Builder& b, const View& x, int axis);

// NumPy's take: the axes of `indices` stand in place of `axis`.
View Take(Builder& b, const View& x, const View& indices, int axis);

// NumPy's take_along_axis. The result has the shape of `indices`, which has x's rank and is no
// larger than x along the other axes.
View TakeAlong(Builder& b, const View& x, const View& indices, int axis);

// x with `updates`, of the shape of `indices`, at the places that TakeAlong would read.
View ScatterAlong(Builder& b, const View& x, const View& indices, const View& updates, int axis,
                  Combine combine);

// x [rows, width] with updates [n, width] at the rows ids [n]. It works in place where it can, and
// then costs the updates, not x.
View ScatterRows(Builder& b, const View& x, const View& ids, const View& updates, Combine combine);

// The flat positions of the true elements of `mask`, rising: the first `count` [1] of `positions`
// [mask.size()], after which come zeros. Both are int64.
struct Found {
  View count;
  View positions;
};
Found FindTrue(Builder& b, const View& mask);

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_LOWER_MOVEMENT_H_
