// From tensors and errors to the messages of a reply.
#ifndef TENSORD_FORMATS_WIRE_WRITE_H_
#define TENSORD_FORMATS_WIRE_WRITE_H_

#include <string>

#include "absl/status/statusor.h"
#include "kernels/tensor/tensor.h"
#include "tensord/v1/tensor_service.pb.h"

namespace tensord {

enum class Encoding : uint8_t { kData, kValues, kText };

// `otherwise` if `name` is empty.
absl::StatusOr<Encoding> ParseEncoding(std::string_view name, Encoding otherwise);

// Sets dtype and shape.
void WriteHeader(const Tensor& tensor, v1::Tensor& message);

// How many numbers and lists the tensor has as `values`.
size_t CountValues(const Tensor& tensor);

// Adds a host tensor's elements. Large `data` is not copied: the message keeps the buffer.
void WriteElements(const Tensor& tensor, Encoding encoding, v1::Tensor& message);

void WriteError(const absl::Status& status, v1::Error& message);

}  // namespace tensord

#endif  // TENSORD_FORMATS_WIRE_WRITE_H_
