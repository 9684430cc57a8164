// Reading tensors from people's files, in bounded memory whatever their size.
//
// Errors and notes begin with the file's name. NOT_FOUND: no such file or member. INVALID_ARGUMENT:
// the contents. FAILED_PRECONDITION: the system refused. Nothing here is thread-safe.
#ifndef TENSORD_FORMATS_FILES_READER_H_
#define TENSORD_FORMATS_FILES_READER_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "formats/files/format.h"
#include "kernels/tensor/shape.h"

namespace tensord::files {

// What a table's text may leave open. Messages name each by tensorctl's flag: --skip-rows. The
// strings are as the user typed them, and empty to have them found from the text.
struct CsvOptions {
  std::string delimiter;  // One character, "tab", "space" (any run of blanks) or "none".
  std::string decimal;    // "." or ",".
  std::string thousands;  // ",", ".", "'" or "space". Never guessed where it could be a decimal.
  std::string missing;    // The number that an empty cell, or one such as NA, stands for: "nan".
  std::optional<int64_t> skip_rows;     // Lines before the numbers. Given, no header is looked for.
  std::optional<int64_t> skip_columns;  // Columns before the numbers, such as an index.
};

struct ReadOptions {
  // Values are converted to it. Floats are rounded; any other value that it cannot hold is an
  // error.
  std::optional<DType> dtype;
  // Another shape for the same elements. One size may be -1.
  std::optional<Shape> shape;
  CsvOptions csv;
};

// One tensor, as row-major little-endian bytes. It may outlive its TensorFile.
class TensorReader {
 public:
  virtual ~TensorReader() = default;

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  size_t bytes() const { return ByteSize(dtype_, shape_); }
  // Neither the file nor the options gave a dtype. It is then bool for true and false, int64 if
  // every number is written as an integer (uint64 if need be), else float32.
  bool dtype_is_guessed() const { return dtype_is_guessed_; }
  // What was skipped or assumed, a line each, to be shown to the user. Complete from the start.
  const std::vector<std::string>& notes() const { return notes_; }

  // Fills `into` with the next `count` bytes, which need not be whole elements. Damage may show as
  // late as the call that reads the last byte, as a wrong checksum does.
  virtual absl::Status Read(char* into, size_t count) = 0;

 protected:
  DType dtype_ = DType::kFloat32;
  Shape shape_;
  bool dtype_is_guessed_ = false;
  std::vector<std::string> notes_;
};

class Archive;

// The contents decide the format, not the extension.
class TensorFile {
 public:
  // "-" is standard input. That, and any other pipe, is first copied to a nameless file in $TMPDIR.
  static absl::StatusOr<TensorFile> Open(const std::string& path);
  // JSON from a command line: "[3,1,4]", "0.5", "true", "nan", or a Tensor message.
  static absl::StatusOr<TensorFile> FromLiteral(std::string_view text);
  // Whether an argument looks like such JSON rather than like a path.
  static bool IsLiteral(std::string_view text);

  Format format() const { return format_; }
  // In the order of the file. A lone tensor without a name has "".
  const std::vector<std::string>& names() const;

  // An empty `name` stands for the only tensor. May be called again, with other options.
  absl::StatusOr<std::unique_ptr<TensorReader>> Read(std::string_view name,
                                                     const ReadOptions& options = {}) const;

 private:
  std::string label_;
  Format format_ = Format::kJson;
  std::vector<std::string> notes_;
  std::shared_ptr<const Archive> archive_;
};

}  // namespace tensord::files

#endif  // TENSORD_FORMATS_FILES_READER_H_
