#ifndef TENSORD_SERVER_STORE_ROW_UPDATE_H_
#define TENSORD_SERVER_STORE_ROW_UPDATE_H_

#include "kernels/graph/primitives/combine.h"
#include "kernels/tensor/tensor.h"

namespace tensord {

// One Scatter (primitives/movement.h) into a table, with operands that have been checked.
struct RowUpdate {
  Combine combine = Combine::kSet;
  size_t offset = 0;  // The byte of the table at which [outer, size, inner] begins.
  int64_t size = 0;
  Tensor indices;  // [outer or 1, n, inner or 1]
  Tensor updates;  // [outer, n, inner]
};

}  // namespace tensord

#endif  // TENSORD_SERVER_STORE_ROW_UPDATE_H_
