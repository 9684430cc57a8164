#include "server/access/watched_files.h"

#include <utility>

#include "formats/input_file.h"
#include "kernels/tensor/error.h"

namespace tensord {
namespace {

absl::StatusOr<std::string> ReadWhole(const std::string& path) {
  constexpr size_t kLargest = size_t{4} << 20;
  TD_ASSIGN_OR_RETURN(const InputFile file, InputFile::Open(path));
  if (file.size() == 0) return Invalid("it is empty");
  if (file.size() > kLargest) return Invalid("it is larger than ", FormatBytes(kLargest));
  std::string text(file.size(), '\0');
  TD_RETURN_IF_ERROR(file.Read(0, text.size(), text.data()));
  return text;
}

}  // namespace

WatchedFiles::Contents WatchedFiles::Look() const {
  std::vector<std::string> contents;
  for (const auto& [flag, path] : files_) {
    absl::StatusOr<std::string> text = ReadWhole(path);
    if (!text.ok()) return Within(absl::StrCat(flag, " ", path), text.status());
    contents.push_back(*std::move(text));
  }
  return contents;
}

WatchedFiles::Contents WatchedFiles::Read() { return read_ = seen_ = Look(); }

bool WatchedFiles::HaveSettledAnew() {
  const Contents before = std::exchange(seen_, Look());
  return seen_ == before && seen_ != read_;
}

}  // namespace tensord
