// The operator library. Each family's file holds its operators' schemas, checks and lowerings.
#ifndef TENSORD_KERNELS_OPS_OPS_H_
#define TENSORD_KERNELS_OPS_OPS_H_

#include "kernels/graph/registry.h"

namespace tensord {

Registry AllOps();

void AddActivationOps(Registry& ops);
void AddArithmeticOps(Registry& ops);
void AddAttentionOps(Registry& ops);
void AddControlOps(Registry& ops);
void AddConvolutionOps(Registry& ops);
void AddCreationOps(Registry& ops);
void AddDetectionOps(Registry& ops);
void AddElementwiseOps(Registry& ops);
void AddEmbeddingOps(Registry& ops);
void AddIndexingOps(Registry& ops);
void AddLossOps(Registry& ops);
void AddMatMulOps(Registry& ops);
void AddNormalizationOps(Registry& ops);
void AddPoolingOps(Registry& ops);
void AddQuantizationOps(Registry& ops);
void AddRaggedOps(Registry& ops);
void AddRandomOps(Registry& ops);
void AddRecurrentOps(Registry& ops);
void AddReductionOps(Registry& ops);
void AddResamplingOps(Registry& ops);
void AddShapeOps(Registry& ops);
void AddSignalOps(Registry& ops);
void AddSimilarityOps(Registry& ops);
void AddSortingOps(Registry& ops);

}  // namespace tensord

#endif  // TENSORD_KERNELS_OPS_OPS_H_
