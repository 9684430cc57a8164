#include "formats/files/io.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "absl/strings/escaping.h"
#include "kernels/tensor/error.h"

namespace tensord::files {
namespace {

// Not /tmp, which is often memory.
std::string SpoolFolder() {
  const char* folder = std::getenv("TMPDIR");
  if (folder != nullptr && *folder != '\0') return folder;
  return access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
}

absl::Status SpoolError(int number) {
  return absl::FailedPreconditionError(
      absl::StrCat("a temporary file cannot be written in ", SpoolFolder(), ": ",
                   std::generic_category().message(number), "; set TMPDIR to another folder"));
}

}  // namespace

ByteStream StreamFrom(FilePtr file, size_t offset) {
  return [file = std::move(file), offset](char* into, size_t count) mutable {
    return file->Read(std::exchange(offset, offset + count), count, into);
  };
}

absl::Status SystemError(std::string_view what, int number) {
  return {number == ENOENT ? absl::StatusCode::kNotFound : absl::StatusCode::kFailedPrecondition,
          absl::StrCat(what, ": ", std::generic_category().message(number))};
}

absl::Status WriteAll(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t done = write(descriptor, bytes.data(), bytes.size());
    if (done < 0 && errno == EINTR) continue;
    if (done < 0) return SystemError("it cannot be written", errno);
    bytes.remove_prefix(done);
  }
  return absl::OkStatus();
}

absl::StatusOr<Spool> Spool::Create(size_t bytes) {
  constexpr size_t kMostInMemory = size_t{4} << 20;
  int descriptor = bytes <= kMostInMemory ? memfd_create("spool", MFD_CLOEXEC) : -1;
  if (descriptor < 0) {
    std::string path = SpoolFolder() + "/tensord-XXXXXX";
    descriptor = mkostemp(path.data(), O_CLOEXEC);
    if (descriptor < 0) return SpoolError(errno);
    unlink(path.c_str());
  }
  return Spool(descriptor);
}

absl::Status Spool::WriteAt(size_t offset, std::string_view bytes) {
  size_ = std::max(size_, offset + bytes.size());
  while (!bytes.empty()) {
    const ssize_t done = pwrite(file_.descriptor(), bytes.data(), bytes.size(), offset);
    if (done < 0 && errno == EINTR) continue;
    if (done < 0) return SpoolError(errno);
    bytes.remove_prefix(done);
    offset += done;
  }
  return absl::OkStatus();
}

absl::StatusOr<FilePtr> Spool::Finish() const {
  const int descriptor = fcntl(file_.descriptor(), F_DUPFD_CLOEXEC, 0);
  if (descriptor < 0) return SpoolError(errno);
  return std::make_shared<const InputFile>(descriptor, size_);
}

absl::StatusOr<FilePtr> SpoolStream(ByteStream& stream, size_t bytes) {
  TD_ASSIGN_OR_RETURN(Spool spool, Spool::Create(bytes));
  std::string piece;
  for (; bytes > 0; bytes -= piece.size()) {
    piece.resize(std::min(bytes, kPieceBytes));
    TD_RETURN_IF_ERROR(stream(piece.data(), piece.size()));
    TD_RETURN_IF_ERROR(spool.Append(piece));
  }
  return spool.Finish();
}

absl::StatusOr<FilePtr> OpenInput(const std::string& path) {
  constexpr std::string_view kFailure = "it cannot be read";
  const int descriptor = path == "-" ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                     : open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY);
  if (descriptor < 0) return SystemError(kFailure, errno);
  struct stat about = {};
  const bool regular = fstat(descriptor, &about) == 0 && S_ISREG(about.st_mode);
  auto file = std::make_shared<const InputFile>(descriptor, about.st_size);
  if (regular && about.st_size > 0 && lseek(descriptor, 0, SEEK_CUR) == 0) return file;

  TD_ASSIGN_OR_RETURN(Spool spool, Spool::Create(SIZE_MAX));
  std::string piece(kPieceBytes, '\0');
  while (const ssize_t got = read(descriptor, piece.data(), piece.size())) {
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) return SystemError(kFailure, errno);
    TD_RETURN_IF_ERROR(spool.Append({piece.data(), static_cast<size_t>(got)}));
  }
  return spool.Finish();
}

std::string Show(std::string_view text) {
  constexpr size_t kLongest = 60;
  if (IsUtf8(text)) return Quote(text);
  return absl::StrCat("\"", absl::CHexEscape(text.substr(0, kLongest)),
                      text.size() > kLongest ? "...\"" : "\"");
}

}  // namespace tensord::files
