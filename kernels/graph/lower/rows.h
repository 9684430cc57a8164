// Work on rows that ids or offsets choose. Operands may have any strides.
#ifndef TENSORD_KERNELS_GRAPH_LOWER_ROWS_H_
#define TENSORD_KERNELS_GRAPH_LOWER_ROWS_H_

#include <optional>
#include <string>

#include "kernels/graph/builder.h"
#include "kernels/graph/primitives/rows.h"

namespace tensord {

// How the error of an id outside a table ends: "w has 40 rows (valid: 0 to 39)".
std::string RowsRule(std::string_view table, int64_t rows);

// The next three take a client's ids and offsets, of any integer dtype, and check them.

// `w` is [rows, width], or quantised if `bits` is not 0; the result is ids' shape plus width.
View LookUpRows(Builder& b, const Named& w, const Named& ids, Padding padding, int bits = 0);

// Without offsets, each row of the two-dimensional `ids` is a bag. Sets the `has_` fields of `op`.
View ReduceBags(Builder& b, const Named& w, const Named& ids, const std::optional<Named>& offsets,
                const std::optional<Named>& weights, GatherReduce op);

View SpreadSegments(Builder& b, const Named& x, const Named& offsets, int64_t length);

// The rest take offsets from RequireOffsets, and rows of any shape; see primitives/ragged.h.

// [rows, ...] to [segments, ...]. Bools have only a maximum and a minimum.
View ReduceSegments(Builder& b, const View& x, const View& offsets, Reduction reduction);
// For float32 or float64, and for each column by itself.
View SoftmaxSegments(Builder& b, const View& x, const View& offsets);
View ReverseSegments(Builder& b, const View& x, const View& offsets);
// [segments, ...] to [rows, ...], where `rows` is the last offset.
View ExpandSegments(Builder& b, const View& x, const View& offsets, int64_t rows);
// [rows, ...] to [segments, length, ...], and back. `fill` is a scalar of x's dtype.
View PadSegmentRows(Builder& b, const View& x, const View& offsets, int64_t length,
                    const View& fill);
View UnpadSegments(Builder& b, const View& x, const View& offsets, int64_t rows);

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_LOWER_ROWS_H_
