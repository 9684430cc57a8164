// The messages of an ONNX file, and the tensors in them.
#ifndef TENSORD_FORMATS_ONNX_FILE_H_
#define TENSORD_FORMATS_ONNX_FILE_H_

#include "formats/onnx/import.h"
#include "tensord/onnx/v1/model.pb.h"

namespace tensord::onnx {

template <typename... Parts>
absl::Status BadModel(const Parts&... parts) {
  return MakeError(absl::StatusCode::kInvalidArgument, "BAD_MODEL", "", absl::StrCat(parts...));
}

// Parses a model that has a graph. What that takes is added to `memory` first, and a file with far
// more parts than `max_nodes` nodes would have is refused.
absl::Status ParseModel(const absl::Cord& file, int64_t max_nodes, Allowance& memory,
                        v1::Model& model);

// Adds a tensor to the source's constants. `files` is null unless the model is on disk.
absl::StatusOr<const Tensor*> ReadTensor(const v1::Tensor& message, DType dtype, const Files* files,
                                         ProgramSource& source);

}  // namespace tensord::onnx

#endif  // TENSORD_FORMATS_ONNX_FILE_H_
