// Writing tensors to a file that appears only when it is whole.
#ifndef TENSORD_FORMATS_FILES_WRITER_H_
#define TENSORD_FORMATS_FILES_WRITER_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "formats/files/format.h"
#include "kernels/tensor/shape.h"

namespace tensord::files {

struct TensorEntry {
  std::string name;  // Kept by .npz and .safetensors, and by JSON of several tensors. May be empty.
  DType dtype = DType::kFloat32;
  Shape shape;
};

struct WriteOptions {
  std::optional<Format> format;  // Default: by the extension; JSON for "-".
  bool compress = false;         // Deflate an .npz.
};

// Call Create, Begin, Write until every byte is written, and Commit. Dropped before that, or
// killed, it leaves the target as it was. Errors begin with the path, and have the codes of
// reader.h.
//
// A link is followed, and a file that is replaced keeps its permissions. "-" is standard output;
// that, a pipe or a device gets the bytes as they come.
class TensorWriter {
 public:
  // Fails at once if the path cannot be written, so call it before the work that makes the tensors.
  static absl::StatusOr<std::unique_ptr<TensorWriter>> Create(const std::string& path,
                                                              const WriteOptions& options = {});
  virtual ~TensorWriter() = default;

  virtual Format format() const = 0;
  // Fails if the format cannot hold these: several in an .npy, or three axes in a CSV.
  virtual absl::Status Begin(std::vector<TensorEntry> tensors) = 0;
  // Row-major little-endian bytes, tensor after tensor, cut anywhere.
  virtual absl::Status Write(std::string_view bytes) = 0;
  virtual absl::Status Commit() = 0;
};

}  // namespace tensord::files

#endif  // TENSORD_FORMATS_FILES_WRITER_H_
