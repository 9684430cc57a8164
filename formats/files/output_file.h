#ifndef TENSORD_FORMATS_FILES_OUTPUT_FILE_H_
#define TENSORD_FORMATS_FILES_OUTPUT_FILE_H_

#include <string>

#include "absl/status/status.h"

namespace tensord::files {

// Bytes that take the place of a file at Commit, or never. Errors do not name it.
class OutputFile {
 public:
  OutputFile() = default;
  OutputFile(const OutputFile&) = delete;
  ~OutputFile();

  // "-" is standard output.
  absl::Status Open(const std::string& path);
  absl::Status Write(std::string_view bytes);
  absl::Status Commit();

  // A pipe or a device, which gets the bytes as they come.
  bool is_stream() const { return target_.empty(); }
  uint64_t written() const { return written_; }

 private:
  absl::Status OpenBeside();
  absl::Status Flush();

  int descriptor_ = -1;
  std::string target_;     // With links followed.
  std::string temporary_;  // Empty while the file has no name.
  std::string buffer_;
  uint64_t written_ = 0;
};

}  // namespace tensord::files

#endif  // TENSORD_FORMATS_FILES_OUTPUT_FILE_H_
