// Reading the files that models come in.
#ifndef TENSORD_FORMATS_INPUT_FILE_H_
#define TENSORD_FORMATS_INPUT_FILE_H_

#include <string>

#include "absl/status/statusor.h"
#include "formats/allowance.h"

namespace tensord {

// A regular file, open for reading. Errors do not name it. Thread-safe.
class InputFile {
 public:
  // Refuses anything else, such as a pipe, without waiting on it.
  static absl::StatusOr<InputFile> Open(const std::string& path);

  // Takes over `descriptor`.
  InputFile(int descriptor, size_t size) : descriptor_(descriptor), size_(size) {}
  InputFile(InputFile&& other) noexcept
      : descriptor_(std::exchange(other.descriptor_, -1)), size_(other.size_) {}
  InputFile& operator=(InputFile&&) = delete;
  ~InputFile();

  int descriptor() const { return descriptor_; }
  size_t size() const { return size_; }  // When it was opened.

  // Fails unless all of these bytes are there.
  absl::Status Read(size_t offset, size_t bytes, void* into) const;
  absl::StatusOr<std::string> Read(size_t offset, size_t bytes, Allowance& memory) const;
  // The whole of a UTF-8 file, without a byte order mark, and with '\n' to end each line.
  absl::StatusOr<std::string> ReadText(Allowance& memory) const;

 private:
  int descriptor_;
  size_t size_;
};

// FAILED_PRECONDITION, in the system's words for an errno.
absl::Status FileError(int number);

bool IsUtf8(std::string_view text);

// Text that may hold a file's bytes, as a parser's message does: short, valid, and on one line.
std::string Printable(std::string_view text);

}  // namespace tensord

#endif  // TENSORD_FORMATS_INPUT_FILE_H_
