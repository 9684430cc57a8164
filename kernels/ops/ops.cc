#include "kernels/ops/ops.h"

namespace tensord {

Registry AllOps() {
  Registry ops;
  AddActivationOps(ops);
  AddArithmeticOps(ops);
  AddAttentionOps(ops);
  AddControlOps(ops);
  AddConvolutionOps(ops);
  AddCreationOps(ops);
  AddDetectionOps(ops);
  AddElementwiseOps(ops);
  AddEmbeddingOps(ops);
  AddIndexingOps(ops);
  AddLossOps(ops);
  AddMatMulOps(ops);
  AddNormalizationOps(ops);
  AddPoolingOps(ops);
  AddQuantizationOps(ops);
  AddRaggedOps(ops);
  AddRandomOps(ops);
  AddRecurrentOps(ops);
  AddReductionOps(ops);
  AddResamplingOps(ops);
  AddShapeOps(ops);
  AddSignalOps(ops);
  AddSimilarityOps(ops);
  AddSortingOps(ops);
  return ops;
}

}  // namespace tensord
