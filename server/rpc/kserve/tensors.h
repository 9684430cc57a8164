// KServe's names for the dtypes, and tensors as its typed `contents`.
#ifndef TENSORD_SERVER_RPC_KSERVE_TENSORS_H_
#define TENSORD_SERVER_RPC_KSERVE_TENSORS_H_

#include "absl/status/statusor.h"
#include "inference/grpc_service.pb.h"
#include "kernels/tensor/tensor.h"

namespace tensord::kserve {

// "FP32".
std::string_view DatatypeName(DType dtype);
inference::DataType ConfigType(DType dtype);
// UNIMPLEMENTED for BYTES.
absl::StatusOr<DType> ReadDatatype(std::string_view name);

// False for the half floats, which only travel raw.
bool HasContentsField(DType dtype);

// Fails unless the dtype's own field has an element for each of the shape's, and no other has any.
absl::Status CheckContents(const inference::InferTensorContents& contents, DType dtype, Dims shape);

// Fills a host tensor from contents that have been checked against its dtype and shape. Fails for a
// number that the dtype cannot hold.
absl::Status ReadContents(const inference::InferTensorContents& contents, const Tensor& into);

// For a host tensor of a dtype that has a field, and of fewer than 2^31 elements.
void WriteContents(const Tensor& tensor, inference::InferTensorContents& contents);

}  // namespace tensord::kserve

#endif  // TENSORD_SERVER_RPC_KSERVE_TENSORS_H_
