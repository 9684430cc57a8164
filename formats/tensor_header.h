// What a request says of a tensor, apart from its elements. Free of protobuf.
#ifndef TENSORD_FORMATS_TENSOR_HEADER_H_
#define TENSORD_FORMATS_TENSOR_HEADER_H_

#include <optional>
#include <string_view>

#include "absl/status/status.h"
#include "kernels/tensor/dtype.h"
#include "kernels/tensor/error.h"
#include "kernels/tensor/shape.h"

namespace tensord {

struct TensorHeader {
  enum class Source : uint8_t { kAbsent, kInline, kChunked, kRef };

  Source source = Source::kAbsent;
  // Left out, it is the first reader's to decide, or the resident tensor's.
  std::optional<DType> dtype;
  bool all_bool = false;  // Of values without a dtype.
  // Its size does not overflow. For a ref: the shape to expect, or empty for any.
  Shape shape;
  std::string_view ref;  // Borrowed from the request.
  uint64_t version = 0;
  // Chunks come in the order of this, and among equals in the order of the inputs.
  int position = 0;
  // Of an inline input that lies in shared memory: its number in the run's SharedRun.
  int shared = -1;
};

// Fails unless `bytes`, which begin at element `first` of a bool tensor, are all 0 or 1.
inline absl::Status CheckBoolBytes(std::string_view bytes, size_t first) {
  unsigned all = 0;
  for (const char byte : bytes) all |= static_cast<uint8_t>(byte);
  if (all <= 1) return absl::OkStatus();
  const size_t bad = bytes.find_first_not_of(std::string_view("\0\1", 2));
  return Invalid("byte ", first + bad, " is ", static_cast<uint8_t>(bytes[bad]),
                 ", but a bool is one byte, 0 or 1");
}

}  // namespace tensord

#endif  // TENSORD_FORMATS_TENSOR_HEADER_H_
