#include "formats/files/output_file.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <random>

#include "formats/files/io.h"
#include "kernels/tensor/error.h"

namespace tensord::files {
namespace {

absl::Status Failure() { return SystemError("it cannot be written", errno); }

// With its slash.
std::string FolderOf(const std::string& path) {
  const size_t slash = path.rfind('/');
  return slash == std::string::npos ? "./" : path.substr(0, slash + 1);
}

std::string NameBeside(const std::string& path) {
  std::random_device random;
  return absl::StrCat(FolderOf(path), ".tensord-", absl::Hex(random()), absl::Hex(random()));
}

// Where the links lead, though nothing may be there yet. Empty if they lead through /proc to a file
// that is already open, as /dev/fd/3 does: that one is to be written to, not replaced.
std::string FollowLinks(std::string path) {
  constexpr int kMostLinks = 40;
  std::array<char, PATH_MAX> link;
  for (int i = 0; i < kMostLinks; ++i) {
    const ssize_t length = readlink(path.c_str(), link.data(), link.size());
    if (length <= 0) break;
    const std::string folder = FolderOf(path);
    struct statfs system = {};
    if (statfs(folder.c_str(), &system) == 0 && system.f_type == PROC_SUPER_MAGIC) return "";
    path = absl::StrCat(link[0] == '/' ? "" : folder, std::string_view(link.data(), length));
  }
  return path;
}

}  // namespace

OutputFile::~OutputFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

absl::Status OutputFile::Open(const std::string& path) {
  if (path == "-" || path == "/dev/stdout") {
    descriptor_ = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
    return descriptor_ < 0 ? Failure() : absl::OkStatus();
  }
  struct stat old = {};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (!exists && errno != ENOENT) return Failure();
  if (!exists || S_ISREG(old.st_mode)) target_ = FollowLinks(path);
  if (is_stream()) {
    descriptor_ = open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC | O_NOCTTY);
    return descriptor_ < 0 ? Failure() : absl::OkStatus();
  }
  // A rename would not ask.
  if (exists && access(path.c_str(), W_OK) != 0) return Failure();
  TD_RETURN_IF_ERROR(OpenBeside());
  if (!exists) return absl::OkStatus();
  mode_t mode = old.st_mode & 0777;
  if (fchown(descriptor_, old.st_uid, old.st_gid) != 0 &&
      fchown(descriptor_, static_cast<uid_t>(-1), old.st_gid) != 0) {
    // What the old group might do is not given to another.
    mode = (mode & ~S_IRWXG) | ((mode & S_IRWXO) << 3);
  }
  // Some file systems, such as FAT, have no permissions to keep.
  if (fchmod(descriptor_, mode) != 0 && errno != EPERM && errno != ENOTSUP) return Failure();
  return absl::OkStatus();
}

absl::Status OutputFile::OpenBeside() {
  // A file without a name leaves nothing behind even if the process is killed. It needs /proc to be
  // given one.
  if (access("/proc/self/fd", X_OK) == 0) {
    descriptor_ = open(FolderOf(target_).c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
    if (descriptor_ >= 0) return absl::OkStatus();
  }
  const std::string name = NameBeside(target_);
  descriptor_ = open(name.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
  if (descriptor_ < 0) {
    const int number = errno;
    return SystemError("no file can be made in " + Printable(FolderOf(target_)), number);
  }
  temporary_ = name;
  return absl::OkStatus();
}

absl::Status OutputFile::Flush() {
  absl::Status status = WriteAll(descriptor_, buffer_);
  buffer_.clear();
  return status;
}

absl::Status OutputFile::Write(std::string_view bytes) {
  written_ += bytes.size();
  if (buffer_.size() + bytes.size() > kPieceBytes) TD_RETURN_IF_ERROR(Flush());
  if (bytes.size() > kPieceBytes) return WriteAll(descriptor_, bytes);
  buffer_ += bytes;
  return absl::OkStatus();
}

absl::Status OutputFile::Commit() {
  TD_RETURN_IF_ERROR(Flush());
  if (is_stream()) return absl::OkStatus();
  if (fsync(descriptor_) != 0) return Failure();
  if (temporary_.empty()) {
    const std::string name = NameBeside(target_);
    const std::string self = absl::StrCat("/proc/self/fd/", descriptor_);
    if (linkat(AT_FDCWD, self.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) != 0) {
      return Failure();
    }
    temporary_ = name;
  }
  if (std::rename(temporary_.c_str(), target_.c_str()) != 0) return Failure();
  temporary_.clear();
  // The file is in place whether or not its folder can be synced.
  const int folder = open(FolderOf(target_).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder >= 0) {
    fsync(folder);
    close(folder);
  }
  return absl::OkStatus();
}

}  // namespace tensord::files
