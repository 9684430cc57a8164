#include "formats/input_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_replace.h"
#include "kernels/tensor/error.h"
#include "utf8_validity.h"

namespace tensord {
namespace {

absl::Status Unreadable(std::string_view why) {
  return MakeError(absl::StatusCode::kFailedPrecondition, "UNREADABLE_FILE", "",
                   absl::StrCat("it cannot be read: ", why));
}

}  // namespace

absl::Status FileError(int number) { return Unreadable(std::generic_category().message(number)); }

absl::StatusOr<InputFile> InputFile::Open(const std::string& path) {
  // Opening a device may already do something, so the kind is checked before as well as after.
  struct stat about = {};
  if (stat(path.c_str(), &about) != 0) return FileError(errno);
  if (S_ISREG(about.st_mode)) {
    InputFile file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY), 0);
    if (file.descriptor_ < 0 || fstat(file.descriptor_, &about) != 0) return FileError(errno);
    file.size_ = about.st_size;
    if (S_ISREG(about.st_mode)) return file;
  }
  return Unreadable(S_ISDIR(about.st_mode) ? "it is a folder"
                                           : "it is a pipe, a socket or a device, not a file");
}

InputFile::~InputFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

absl::Status InputFile::Read(size_t offset, size_t bytes, void* into) const {
  for (size_t done = 0; done < bytes;) {
    const ssize_t got = pread(descriptor_, static_cast<char*>(into) + done, bytes - done,
                              static_cast<off_t>(offset + done));
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) return FileError(errno);
    if (got == 0) return Unreadable("it was cut short while it was being read");
    done += got;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> InputFile::Read(size_t offset, size_t bytes, Allowance& memory) const {
  TD_RETURN_IF_ERROR(memory.Add(bytes));
  std::string text(bytes, '\0');
  TD_RETURN_IF_ERROR(Read(offset, bytes, text.data()));
  return text;
}

absl::StatusOr<std::string> InputFile::ReadText(Allowance& memory) const {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  TD_ASSIGN_OR_RETURN(std::string text, Read(0, size_, memory));
  if (text.find('\0') != std::string::npos) {
    return Invalid("it holds zero bytes, as UTF-16 and binary files do; save it as UTF-8 text");
  }
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  absl::StrReplaceAll({{"\r\n", "\n"}, {"\r", "\n"}}, &text);
  return text;
}

bool IsUtf8(std::string_view text) { return utf8_range::IsStructurallyValid(text); }

std::string Printable(std::string_view text) {
  constexpr size_t kLongest = 400;
  const std::string_view head = text.substr(0, kLongest);
  const bool plain = IsUtf8(head) && std::ranges::none_of(head, absl::ascii_iscntrl);
  return absl::StrCat(plain ? std::string(head) : absl::CHexEscape(head),
                      text.size() > kLongest ? "..." : "");
}

}  // namespace tensord
