#include "server/durable/file_system.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <system_error>

#include "kernels/tensor/error.h"

namespace tensord::durable {
namespace {

// Namespaces are private, so only the server's user may read the files.
constexpr mode_t kFileMode = 0600;
constexpr mode_t kFolderMode = 0700;

class PosixFile final : public File {
 public:
  PosixFile(int descriptor, std::string path) : descriptor_(descriptor), path_(std::move(path)) {}
  ~PosixFile() override { close(descriptor_); }

  int descriptor() const { return descriptor_; }

  absl::StatusOr<uint64_t> Size() override {
    struct stat about = {};
    if (fstat(descriptor_, &about) != 0) return DiskError(errno, "examine", path_);
    if (!S_ISREG(about.st_mode)) return Damaged(path_, "it is not a regular file");
    return about.st_size;
  }

  absl::Status Read(uint64_t offset, size_t bytes, void* into) override {
    for (size_t done = 0; done < bytes;) {
      const ssize_t got = pread(descriptor_, static_cast<char*>(into) + done, bytes - done,
                                static_cast<off_t>(offset + done));
      if (got < 0 && errno == EINTR) continue;
      if (got < 0) return DiskError(errno, "read", path_);
      if (got == 0) return Damaged(path_, "it is cut short");
      done += got;
    }
    return absl::OkStatus();
  }

  absl::Status Write(uint64_t offset, std::string_view bytes) override {
    while (!bytes.empty()) {
      const ssize_t put =
          pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
      if (put < 0 && errno == EINTR) continue;
      if (put < 0) return DiskError(errno, "write", path_);
      bytes.remove_prefix(put);
      offset += put;
    }
    return absl::OkStatus();
  }

  absl::Status Reserve(uint64_t offset, uint64_t bytes) override {
    const int result = TEMP_FAILURE_RETRY(fallocate(
        descriptor_, FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset), static_cast<off_t>(bytes)));
    if (result != 0 && (errno == EOPNOTSUPP || errno == ENOSYS)) return absl::OkStatus();
    return Check(result, "make room in");
  }

  absl::Status Truncate(uint64_t size) override {
    return Check(TEMP_FAILURE_RETRY(ftruncate(descriptor_, static_cast<off_t>(size))), "shorten");
  }

  absl::Status Sync() override { return Check(fdatasync(descriptor_), "sync"); }

  absl::StatusOr<InputFile> Share() override {
    TD_ASSIGN_OR_RETURN(const uint64_t size, Size());
    const int copy = fcntl(descriptor_, F_DUPFD_CLOEXEC, 0);
    if (copy < 0) return DiskError(errno, "open", path_);
    return InputFile(copy, size);
  }

 private:
  absl::Status Check(int result, std::string_view action) const {
    return result == 0 ? absl::OkStatus() : DiskError(errno, action, path_);
  }

  const int descriptor_;
  const std::string path_;
};

class PosixFiles final : public FileSystem {
 public:
  explicit PosixFiles(std::string root) : root_(std::move(root)) {}

  absl::Status Lock() {
    if (mkdir(root_.c_str(), kFolderMode) == 0) {
      TD_RETURN_IF_ERROR(SyncFolder(".."));
    } else if (errno != EEXIST) {
      return DiskError(errno, "make", "the folder");
    }
    TD_ASSIGN_OR_RETURN(lock_, OpenWith("LOCK", O_RDWR | O_CREAT));
    if (flock(lock_->descriptor(), LOCK_EX | LOCK_NB) == 0) return absl::OkStatus();
    if (errno != EWOULDBLOCK) return DiskError(errno, "lock", "LOCK");
    return absl::FailedPreconditionError(
        "another server is using it; stop that one, or give each a folder of its own");
  }

  absl::StatusOr<FilePtr> Open(const std::string& path, Mode mode) override {
    if (mode == Mode::kRead) return OpenWith(path, O_RDONLY | O_NONBLOCK);
    return OpenWith(path, mode == Mode::kUpdate ? O_RDWR : O_RDWR | O_CREAT | O_TRUNC);
  }

  absl::StatusOr<std::vector<std::string>> List(const std::string& folder) override {
    std::vector<std::string> names;
    std::error_code error;
    for (std::filesystem::directory_iterator it(Full(folder), error);
         !error && it != std::default_sentinel; it.increment(error)) {
      names.push_back(it->path().filename());
    }
    if (error) return DiskError(error.value(), "list", folder);
    return names;
  }

  absl::Status MakeFolder(const std::string& folder) override {
    if (mkdir(Full(folder).c_str(), kFolderMode) == 0 || errno == EEXIST) return absl::OkStatus();
    return DiskError(errno, "make", folder);
  }

  absl::Status Rename(const std::string& from, const std::string& to) override {
    if (rename(Full(from).c_str(), Full(to).c_str()) == 0) return absl::OkStatus();
    return DiskError(errno, "rename", from);
  }

  absl::Status Remove(const std::string& path) override {
    if (unlink(Full(path).c_str()) == 0 || errno == ENOENT) return absl::OkStatus();
    return DiskError(errno, "remove", path);
  }

  absl::Status SyncFolder(const std::string& folder) override {
    TD_ASSIGN_OR_RETURN(const auto opened, OpenWith(folder, O_RDONLY | O_DIRECTORY));
    return fsync(opened->descriptor()) == 0 ? absl::OkStatus() : DiskError(errno, "sync", folder);
  }

 private:
  std::string Full(const std::string& path) const { return absl::StrCat(root_, "/", path); }

  absl::StatusOr<std::unique_ptr<PosixFile>> OpenWith(const std::string& path, int flags) const {
    const std::string full = Full(path);
    const int descriptor =
        TEMP_FAILURE_RETRY(open(full.c_str(), flags | O_CLOEXEC | O_NOCTTY, kFileMode));
    if (descriptor < 0) return DiskError(errno, "open", path);
    return std::make_unique<PosixFile>(descriptor, path);
  }

  const std::string root_;
  std::unique_ptr<PosixFile> lock_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<FileSystem>> OpenPosixFiles(const std::string& root) {
  auto files = std::make_unique<PosixFiles>(root);
  TD_RETURN_IF_ERROR(files->Lock());
  return files;
}

absl::Status DiskError(int number, std::string_view action, std::string_view path) {
  const std::string what =
      absl::StrCat("cannot ", action, " ", path, ": ", std::generic_category().message(number));
  if (number == ENOSPC || number == EDQUOT || number == EFBIG) {
    return MakeError(absl::StatusCode::kResourceExhausted, "DISK_FULL", "data-dir",
                     absl::StrCat("the disk of --data-dir is full (", what, ")"));
  }
  return MakeError(number == ENOENT ? absl::StatusCode::kNotFound : absl::StatusCode::kInternal,
                   "DISK_ERROR", "data-dir", what);
}

absl::Status Damaged(std::string_view path, std::string_view how) {
  return MakeError(absl::StatusCode::kDataLoss, "DAMAGED_FILE", path,
                   absl::StrCat(path, " is damaged: ", how));
}

}  // namespace tensord::durable
