#include "server/store/model_config.h"

#include <algorithm>
#include <utility>

namespace tensord {

std::optional<Shape> Recast(Dims shape, Dims from, Shape to) {
  constexpr int64_t kAnySize = -1;
  if (shape.size() != from.size()) return std::nullopt;
  auto next = to.begin();
  for (size_t i = 0; i < shape.size(); ++i) {
    if (from[i] != kAnySize) {
      if (from[i] != shape[i]) return std::nullopt;
      continue;
    }
    next = std::find(next, to.end(), kAnySize);
    if (next != to.end()) *next++ = shape[i];
  }
  const absl::StatusOr<size_t> elements = CheckedByteSize(DType::kUInt8, to);
  if (!elements.ok() || std::cmp_not_equal(*elements, NumElements(shape))) return std::nullopt;
  return to;
}

}  // namespace tensord
