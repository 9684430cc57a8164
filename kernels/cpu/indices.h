// Index operands, and their checks. Offsets are checked before they are used. Ids are checked by
// the loops that use them, so CheckIds is needed only to find the first bad one, or if no loop
// runs.
#ifndef TENSORD_KERNELS_CPU_INDICES_H_
#define TENSORD_KERNELS_CPU_INDICES_H_

#include <optional>

#include "kernels/cpu/context.h"
#include "kernels/cpu/loops.h"
#include "kernels/graph/binding.h"

namespace tensord::cpu {

inline Indices IndicesOf(const Context& context, const View& view) {
  return {.data = context.data(view), .count = view.size(), .wide = view.dtype == DType::kInt64};
}

// `find` returns the first bad position of a range, or its end. Returns `count` if all are good.
int64_t FindFirst(const Context& context, int64_t count,
                  absl::FunctionRef<int64_t(int64_t, int64_t)> find);

// Lookup::ahead for a table of this size.
int64_t RowsAhead(int64_t rows, int64_t row_bytes);

// The table and the ids of a GatherRows or GatherReduce step whose output is not empty.
Lookup LookupOf(const Context& context, const Step& step, Padding padding);

// Each returns the first bad entry, with `step` unset. The answer of a stopped job means nothing.
std::optional<Fault> CheckIds(const Context& context, const Step& step, Padding padding);
// The offsets are input `input`, and point into the input before it.
std::optional<Fault> FirstBadOffset(const Context& context, const Step& step, int input,
                                    bool exact_end);
// The same, for offsets into `total` things.
std::optional<Fault> FirstBadOffset(const Context& context, const Step& step, int input,
                                    int64_t total, bool exact_end);

}  // namespace tensord::cpu

#endif  // TENSORD_KERNELS_CPU_INDICES_H_
