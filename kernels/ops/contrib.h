// The parts of ONNX Runtime's operators whose meaning depends on a rank or a dtype, which an import
// does not know. They are in no registry, so no client can name them.
#ifndef TENSORD_KERNELS_OPS_CONTRIB_H_
#define TENSORD_KERNELS_OPS_CONTRIB_H_

#include "kernels/graph/schema.h"

namespace tensord {

// (mask, query, key, [past_key], mask_filter_value): what a mask adds to attention's scores.
const Schema& MaskBiasOp();
// (query, key, value, bias): the three, each with its part of the bias.
const Schema& ProjectionBiasOp();
// (b, scales, [zero_points], n, blocks, block_size, bits): a weight [n, blocks * block_size].
// The caller has checked the four numbers: all are from 1 to 2^31, and bits is 2, 4 or 8.
const Schema& DequantizeBlocksOp();

}  // namespace tensord

#endif  // TENSORD_KERNELS_OPS_CONTRIB_H_
