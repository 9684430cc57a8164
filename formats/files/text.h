// Text files, a character at a time.
#ifndef TENSORD_FORMATS_FILES_TEXT_H_
#define TENSORD_FORMATS_FILES_TEXT_H_

#include "formats/files/io.h"

namespace tensord::files {

// A copy in UTF-8 of a file in UTF-16 or UTF-32. Any other is returned as it is: digits are the
// same in UTF-8 and in every code page.
absl::StatusOr<FilePtr> AsUtf8(FilePtr file);

// Passes over a byte order mark, and gives every kind of line end as one '\n'.
class Cursor {
 public:
  static constexpr int kEnd = -1;

  struct Position {
    size_t offset = 0;
    int64_t line = 1;
  };

  explicit Cursor(FilePtr file);
  Cursor(FilePtr file, Position at) : file_(std::move(file)), start_(at.offset), line_(at.line) {}

  int Peek() {
    if (next_ == buffer_.size() && Ahead(1).empty()) return kEnd;
    return buffer_[next_] == '\r' ? '\n' : static_cast<uint8_t>(buffer_[next_]);
  }
  int Get() {
    const int c = Peek();
    if (c == '\n') {
      PassLineEnd();
    } else if (c != kEnd) {
      ++next_;
    }
    return c;
  }
  void SkipLine();
  // The next bytes as they are in the file; fewer only at its end. Valid until the next call.
  std::string_view Ahead(size_t count);
  // The beginning of what is left of this line, quoted.
  std::string ShowLine();

  int64_t line() const { return line_; }
  Position position() const { return {start_ + next_, line_}; }
  // A failure to read looks like the end, and is kept here.
  const absl::Status& status() const { return status_; }

 private:
  void PassLineEnd();

  FilePtr file_;
  std::string buffer_;
  size_t start_ = 0;  // Of the buffer in the file.
  size_t next_ = 0;
  int64_t line_ = 1;
  absl::Status status_;
};

}  // namespace tensord::files

#endif  // TENSORD_FORMATS_FILES_TEXT_H_
