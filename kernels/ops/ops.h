// The operator library. Each family's file holds its operators' schemas, checks and lowerings.
#ifndef TENSORD_KERNELS_OPS_OPS_H_
#define TENSORD_KERNELS_OPS_OPS_H_

#include "kernels/graph/registry.h"

namespace tensord {

void AddElementwiseOps(Registry& ops);
void AddEmbeddingOps(Registry& ops);
void AddRaggedOps(Registry& ops);
void AddShapeOps(Registry& ops);

inline Registry AllOps() {
  Registry ops;
  AddElementwiseOps(ops);
  AddEmbeddingOps(ops);
  AddRaggedOps(ops);
  AddShapeOps(ops);
  return ops;
}

}  // namespace tensord

#endif  // TENSORD_KERNELS_OPS_OPS_H_
