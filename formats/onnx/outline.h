// Lets a model's weights go from its file straight into their tensors.
#ifndef TENSORD_FORMATS_ONNX_OUTLINE_H_
#define TENSORD_FORMATS_ONNX_OUTLINE_H_

#include "absl/strings/cord.h"
#include "formats/input_file.h"

namespace tensord::onnx {

// The model's bytes, in which each large `raw` of a tensor has given way to a `raw_in_file` that
// says where it lies. What is malformed is left as it is, for the parser to refuse. The file has at
// most kMaxFileBytes, and what the result takes is added to `memory`.
absl::StatusOr<absl::Cord> ReadOutline(const InputFile& file, Allowance& memory);

}  // namespace tensord::onnx

#endif  // TENSORD_FORMATS_ONNX_OUTLINE_H_
