// Reading rows or runs of elements by ids and offsets of any integer dtype, which these check.
#ifndef TENSORD_KERNELS_GRAPH_LOWER_ROWS_H_
#define TENSORD_KERNELS_GRAPH_LOWER_ROWS_H_

#include <optional>

#include "kernels/graph/builder.h"
#include "kernels/graph/primitives/rows.h"

namespace tensord {

// `w` is [rows, width]; the result is ids' shape plus width.
View LookUpRows(Builder& b, const Named& w, const Named& ids, Padding padding);

// Without offsets, each row of the two-dimensional `ids` is a bag.
View ReduceBags(Builder& b, const Named& w, const Named& ids, const std::optional<Named>& offsets,
                const std::optional<Named>& weights, Reduction reduction, Padding padding);

View SpreadSegments(Builder& b, const Named& x, const Named& offsets, int64_t length);

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_LOWER_ROWS_H_
