// What each format's reader gives to TensorFile. Errors here do not name the file.
#ifndef TENSORD_FORMATS_FILES_ARCHIVE_H_
#define TENSORD_FORMATS_FILES_ARCHIVE_H_

#include "formats/files/io.h"
#include "formats/files/reader.h"

namespace tensord::files {

struct Elements {
  DType dtype = DType::kFloat32;
  Shape shape;
  bool dtype_is_guessed = false;
  std::vector<std::string> notes;
  ByteStream next;  // Row-major and little-endian. Is asked for whole elements only.
};

class Archive {
 public:
  virtual ~Archive() = default;

  // The dtype of the options is for text that states none; the caller converts the rest.
  virtual absl::StatusOr<Elements> Read(size_t index, const ReadOptions& options) const = 0;

  std::vector<std::string> names = {""};
  std::vector<std::string> notes;
};

using ArchivePtr = std::shared_ptr<const Archive>;

// For a second pass that does not find what the first did.
inline absl::Status ChangedWhileRead() {
  return absl::FailedPreconditionError("it changed while it was being read");
}

ArchivePtr OpenNpy(FilePtr file);
absl::StatusOr<ArchivePtr> OpenNpz(FilePtr file);
// These two take what AsUtf8 gives.
absl::StatusOr<ArchivePtr> OpenJson(FilePtr file);
ArchivePtr OpenCsv(FilePtr file);

}  // namespace tensord::files

#endif  // TENSORD_FORMATS_FILES_ARCHIVE_H_
