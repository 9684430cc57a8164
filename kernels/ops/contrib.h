// The parts of ONNX Runtime's operators whose meaning depends on a rank, which an import
// does not know. They are in no registry, so no client can name them.
#ifndef TENSORD_KERNELS_OPS_CONTRIB_H_
#define TENSORD_KERNELS_OPS_CONTRIB_H_

#include "kernels/graph/schema.h"

namespace tensord {

// (mask, query, key, [past_key], mask_filter_value): what a mask adds to attention's scores.
const Schema& MaskBiasOp();
// (query, key, value, bias): the three, each with its part of the bias.
const Schema& ProjectionBiasOp();

}  // namespace tensord

#endif  // TENSORD_KERNELS_OPS_CONTRIB_H_
