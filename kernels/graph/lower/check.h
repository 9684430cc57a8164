// Checks of a client's data, which fail the run with INVALID_ARGUMENT before any later step.
#ifndef TENSORD_KERNELS_GRAPH_LOWER_CHECK_H_
#define TENSORD_KERNELS_GRAPH_LOWER_CHECK_H_

#include <string>

#include "kernels/graph/builder.h"

namespace tensord {

// Any integers as a dense int32 or int64 tensor. A uint64 keeps its bits, so check it first.
View AsIndex(Builder& b, const View& x);

// Requires op.Allows of each element of `x`, of any integer dtype, and returns AsIndex(x). The
// error reads "x[3] is 7, but " and then `rule`. A uint64 past INT64_MAX is allowed only if every
// int64 is in the range.
View RequireRange(Builder& b, const Named& x, CheckRange op, std::string rule,
                  std::string_view reason = "VALUE_OUT_OF_RANGE");

// Requires positions along an axis of `size`: from 0, or with `from_end` from -size. `axis` names
// it in the error: "axis 1 of data". Returns AsIndex(indices), negative ones still negative.
View RequireIndices(Builder& b, const Named& indices, int64_t size, bool from_end,
                    std::string_view axis);

// Requires flat offsets that start at 0, never fall and end at `total`; without `exact_end`, at
// most there. `owner` says where the total comes from: "x has 7 rows". Returns AsIndex(offsets).
View RequireOffsets(Builder& b, const Named& offsets, int64_t total, bool exact_end,
                    std::string owner);

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_LOWER_CHECK_H_
