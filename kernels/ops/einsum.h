#ifndef TENSORD_KERNELS_OPS_EINSUM_H_
#define TENSORD_KERNELS_OPS_EINSUM_H_

#include <string_view>

#include "kernels/graph/builder.h"

namespace tensord {

// Checks the equation against the operands, which share a numeric dtype, and lowers it to sums and
// matrix products.
absl::StatusOr<View> Einsum(Builder& b, std::string_view equation, const Views& operands);

}  // namespace tensord

#endif  // TENSORD_KERNELS_OPS_EINSUM_H_
