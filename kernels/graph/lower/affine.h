#ifndef TENSORD_KERNELS_GRAPH_LOWER_AFFINE_H_
#define TENSORD_KERNELS_GRAPH_LOWER_AFFINE_H_

#include "kernels/graph/builder.h"
#include "kernels/graph/primitives/affine.h"

namespace tensord {

// Sets `op.wide`.
View ApplyAffine(Builder& b, const View& x, Affine op);

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_LOWER_AFFINE_H_
