#include "kernels/graph/lower/check.h"

#include <algorithm>

#include "kernels/graph/lower/views.h"
#include "kernels/graph/primitives/copy.h"
#include "kernels/tensor/error.h"

namespace tensord {
namespace {

View Require(Builder& b, Primitive check, const Named& x, std::string rule,
             std::string_view reason) {
  View index = AsIndex(b, x.view);
  b.Emit({.primitive = std::move(check),
          .inputs = {index},
          .labels = {{.name = std::string(x.name),
                      .shape = x.view.shape,
                      .is_unsigned = kUnsignedTypes.contains(x.view.dtype),
                      .rule = std::move(rule),
                      .reason = reason}}});
  return index;
}

}  // namespace

View AsIndex(Builder& b, const View& x) {
  View y = Dense(b, x);
  if (y.dtype == DType::kUInt64) y.dtype = DType::kInt64;
  if (y.dtype == DType::kInt32 || y.dtype == DType::kInt64) return y;
  return b.Emit(Convert{}, {y}, DType::kInt64, y.shape);
}

View RequireRange(Builder& b, const Named& x, CheckRange op, std::string rule,
                  std::string_view reason) {
  if (x.view.dtype == DType::kUInt64 && (op.lowest != INT64_MIN || op.highest != INT64_MAX)) {
    op.lowest = std::max<int64_t>(op.lowest, 0);
    op.has_exception = op.has_exception && op.exception >= 0;
  }
  return Require(b, op, x, std::move(rule), reason);
}

View RequireIndices(Builder& b, const Named& indices, int64_t size, bool from_end,
                    std::string_view axis) {
  const CheckRange op{.lowest = from_end ? -size : 0, .highest = size - 1};
  return RequireRange(b, indices, op,
                      size == 0 ? absl::StrCat(axis, " is empty")
                                : absl::StrCat(axis, " has size ", size, " (valid: ", op.lowest,
                                               " to ", op.highest, ")"),
                      "INDEX_OUT_OF_RANGE");
}

View RequireOffsets(Builder& b, const Named& offsets, int64_t total, bool exact_end,
                    std::string owner) {
  return Require(b, CheckOffsets{.total = total, .exact_end = exact_end}, offsets, std::move(owner),
                 "BAD_OFFSETS");
}

}  // namespace tensord
