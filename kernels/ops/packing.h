#ifndef TENSORD_KERNELS_OPS_PACKING_H_
#define TENSORD_KERNELS_OPS_PACKING_H_

#include "kernels/graph/registry.h"

namespace tensord {

// pack, unpack and dequantize_packed.
void AddPackingOps(Registry& ops);

// The lowering of dequantize_packed.
absl::StatusOr<Views> DequantizePacked(Builder& b, const Args& args);

}  // namespace tensord

#endif  // TENSORD_KERNELS_OPS_PACKING_H_
