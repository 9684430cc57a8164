// Triton's classification extension: the highest elements of an output, as text.
#ifndef TENSORD_SERVER_RPC_KSERVE_CLASSES_H_
#define TENSORD_SERVER_RPC_KSERVE_CLASSES_H_

#include <string>
#include <vector>

#include "kernels/tensor/tensor.h"

namespace tensord::kserve {

// The most memory that one result of TopClasses takes, beside its label.
inline constexpr size_t kMemoryPerClass = 512;

// For each row of `width` elements of a host tensor, its `count` highest as "value:index" or
// "value:index:label". Equal ones come by index, and NaN last. `count` is at most `width`.
std::vector<std::string> TopClasses(const Tensor& scores, int64_t width, int64_t count,
                                    absl::Span<const std::string> labels);

}  // namespace tensord::kserve

#endif  // TENSORD_SERVER_RPC_KSERVE_CLASSES_H_
