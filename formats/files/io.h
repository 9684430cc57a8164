// Bytes in order, and files to put them in for a while.
#ifndef TENSORD_FORMATS_FILES_IO_H_
#define TENSORD_FORMATS_FILES_IO_H_

#include <bit>
#include <cstring>
#include <memory>

#include "absl/functional/any_invocable.h"
#include "formats/input_file.h"

namespace tensord::files {

static_assert(std::endian::native == std::endian::little);

inline constexpr size_t kPieceBytes = size_t{1} << 16;

using FilePtr = std::shared_ptr<const InputFile>;
// Gives all of the next `count` bytes, or fails.
using ByteStream = absl::AnyInvocable<absl::Status(char* into, size_t count)>;

ByteStream StreamFrom(FilePtr file, size_t offset);

// "`what`: No space left on device". NOT_FOUND for ENOENT, else FAILED_PRECONDITION.
absl::Status SystemError(std::string_view what, int number);

absl::Status WriteAll(int descriptor, std::string_view bytes);

// A file without a name, which goes when it is dropped or the process ends.
class Spool {
 public:
  // In memory if `bytes`, about what it will hold, are few; else in $TMPDIR.
  static absl::StatusOr<Spool> Create(size_t bytes);

  absl::Status WriteAt(size_t offset, std::string_view bytes);
  absl::Status Append(std::string_view bytes) { return WriteAt(size_, bytes); }
  absl::StatusOr<FilePtr> Finish() const;

 private:
  explicit Spool(int descriptor) : file_(descriptor, 0) {}

  InputFile file_;
  size_t size_ = 0;
};

absl::StatusOr<FilePtr> SpoolStream(ByteStream& stream, size_t bytes);

// "-" is standard input. What cannot be read twice, as a pipe, is spooled.
absl::StatusOr<FilePtr> OpenInput(const std::string& path);

template <typename T>
T Load(const char* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof(T));
  return value;
}

template <typename... T>
std::string Pack(T... values) {
  std::string bytes;
  (bytes.append(reinterpret_cast<const char*>(&values), sizeof(T)), ...);
  return bytes;
}

// Quote, for text in an unknown encoding.
std::string Show(std::string_view text);

}  // namespace tensord::files

#endif  // TENSORD_FORMATS_FILES_IO_H_
