// The real file system, under the control of a test. $EMULATED_DISK names a folder that holds:
//
//   fault   Read before each operation: "MATCH SKIP COUNT ERRNO". Of the operations whose line in
//           the trace holds MATCH ("*" for all), SKIP go well and the next COUNT fail. They are
//           counted from when the text changes. An ERRNO of 0 kills the process there instead, and
//           one of -1 makes the operation wait until the text changes.
//   trace   A line for each operation, such as "sync:MANIFEST", with " failed" after it if it did.
//   synced  What a loss of power would leave: a copy of each file as it was last synced, named by
//           its inode, and for each folder a list of its names and inodes. "INODE.live" is a link
//           to the file itself.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <sstream>

#include "kernels/tensor/error.h"
#include "server/durable/file_system.h"

namespace tensord::durable {
namespace {

namespace fs = std::filesystem;

std::string ReadText(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

class Disk {
 public:
  Disk(fs::path root, fs::path control)
      : root_(std::move(root)), control_(std::move(control)), synced_(control_ / "synced") {
    fs::create_directory(synced_);
  }

  absl::Status Begin(std::string_view action, const std::string& path) {
    std::unique_lock lock(mutex_);
    if (const std::string text = ReadText(control_ / "fault"); text != fault_) {
      fault_ = text;
      seen_ = 0;
    }
    std::string match;
    int64_t skip = 0;
    int64_t count = 0;
    int number = 0;
    std::istringstream(fault_) >> match >> skip >> count >> number;
    const std::string line = absl::StrCat(action, ":", path);
    const bool counts = count != 0 && (match == "*" || line.find(match) != std::string::npos);
    if (counts) ++seen_;
    const bool fails = counts && seen_ > skip && seen_ <= skip + count;
    std::ofstream(control_ / "trace", std::ios::app) << line << (fails ? " failed\n" : "\n");
    if (!fails) return absl::OkStatus();
    if (number == 0) (void)raise(SIGKILL);
    if (number > 0) return DiskError(number, action, path);
    const std::string fault = fault_;
    lock.unlock();
    while (ReadText(control_ / "fault") == fault) usleep(2000);
    return absl::OkStatus();
  }

  // The link keeps the inode from being used again. Returns its number, or "" if there is none.
  std::string Pin(const std::string& path) {
    struct stat about = {};
    const std::lock_guard lock(mutex_);
    if (stat((root_ / path).c_str(), &about) != 0) return "";
    const std::string inode = absl::StrCat(about.st_ino);
    if (S_ISDIR(about.st_mode)) return "folder";
    (void)!link((root_ / path).c_str(), (synced_ / (inode + ".live")).c_str());
    return fs::exists(synced_ / (inode + ".live")) ? inode : "";
  }

  void KeepFile(const std::string& inode) { Keep(inode, ReadText(synced_ / (inode + ".live"))); }

  void KeepFolder(FileSystem& files, const std::string& folder) {
    const std::lock_guard lock(names_mutex_);
    std::string list;
    for (const std::string& name : files.List(folder).value_or(std::vector<std::string>())) {
      const std::string inode = Pin(absl::StrCat(folder, "/", name));
      if (!inode.empty()) absl::StrAppend(&list, name, " ", inode, "\n");
    }
    Keep(folder == "." ? "root.list" : folder + ".list", list);
  }

  // Held while a name changes, so that a folder's list is of one instant.
  std::mutex& names_mutex() { return names_mutex_; }

 private:
  void Keep(const std::string& name, const std::string& bytes) {
    const std::lock_guard lock(mutex_);
    std::ofstream(synced_ / "partial") << bytes;
    fs::rename(synced_ / "partial", synced_ / name);
  }

  const fs::path root_;
  const fs::path control_;
  const fs::path synced_;
  std::mutex names_mutex_;
  std::mutex mutex_;
  std::string fault_;
  int64_t seen_ = 0;
};

class FailingFile final : public File {
 public:
  FailingFile(Disk& disk, FilePtr real, const std::string& path)
      : disk_(disk), real_(std::move(real)), path_(path), inode_(disk.Pin(path)) {}

  absl::StatusOr<uint64_t> Size() override {
    TD_RETURN_IF_ERROR(disk_.Begin("examine", path_));
    return real_->Size();
  }
  absl::Status Read(uint64_t offset, size_t bytes, void* into) override {
    TD_RETURN_IF_ERROR(disk_.Begin("read", path_));
    return real_->Read(offset, bytes, into);
  }
  // One that fails gets halfway.
  absl::Status Write(uint64_t offset, std::string_view bytes) override {
    const size_t half = bytes.size() / 2;
    TD_RETURN_IF_ERROR(real_->Write(offset, bytes.substr(0, half)));
    TD_RETURN_IF_ERROR(disk_.Begin("write", path_));
    return real_->Write(offset + half, bytes.substr(half));
  }
  absl::Status Reserve(uint64_t offset, uint64_t bytes) override {
    TD_RETURN_IF_ERROR(disk_.Begin("reserve", path_));
    return real_->Reserve(offset, bytes);
  }
  absl::Status Truncate(uint64_t size) override {
    TD_RETURN_IF_ERROR(disk_.Begin("truncate", path_));
    return real_->Truncate(size);
  }
  // The copy stands for the disk, so the real one is spared the wait.
  absl::Status Sync() override {
    TD_RETURN_IF_ERROR(disk_.Begin("sync", path_));
    disk_.KeepFile(inode_);
    return absl::OkStatus();
  }
  absl::StatusOr<InputFile> Share() override {
    TD_RETURN_IF_ERROR(disk_.Begin("share", path_));
    return real_->Share();
  }

 private:
  Disk& disk_;
  const FilePtr real_;
  const std::string path_;
  const std::string inode_;
};

class FailingFiles final : public FileSystem {
 public:
  FailingFiles(std::unique_ptr<FileSystem> real, const std::string& root, const char* control)
      : real_(std::move(real)), disk_(root, control) {}

  absl::StatusOr<FilePtr> Open(const std::string& path, Mode mode) override {
    TD_RETURN_IF_ERROR(disk_.Begin("open", path));
    const std::lock_guard lock(disk_.names_mutex());
    TD_ASSIGN_OR_RETURN(FilePtr file, real_->Open(path, mode));
    return std::make_unique<FailingFile>(disk_, std::move(file), path);
  }
  absl::StatusOr<std::vector<std::string>> List(const std::string& folder) override {
    TD_RETURN_IF_ERROR(disk_.Begin("list", folder));
    return real_->List(folder);
  }
  absl::Status MakeFolder(const std::string& folder) override {
    TD_RETURN_IF_ERROR(disk_.Begin("make", folder));
    return real_->MakeFolder(folder);
  }
  absl::Status Rename(const std::string& from, const std::string& to) override {
    TD_RETURN_IF_ERROR(disk_.Begin("rename", from));
    const std::lock_guard lock(disk_.names_mutex());
    return real_->Rename(from, to);
  }
  absl::Status Remove(const std::string& path) override {
    TD_RETURN_IF_ERROR(disk_.Begin("remove", path));
    const std::lock_guard lock(disk_.names_mutex());
    return real_->Remove(path);
  }
  absl::Status SyncFolder(const std::string& folder) override {
    TD_RETURN_IF_ERROR(disk_.Begin("sync-folder", folder));
    disk_.KeepFolder(*real_, folder);
    return absl::OkStatus();
  }

 private:
  const std::unique_ptr<FileSystem> real_;
  Disk disk_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<FileSystem>> OpenFileSystem(const std::string& root) {
  TD_ASSIGN_OR_RETURN(std::unique_ptr<FileSystem> real, OpenPosixFiles(root));
  const char* control = std::getenv("EMULATED_DISK");
  if (control == nullptr) return real;
  return std::make_unique<FailingFiles>(std::move(real), root, control);
}

}  // namespace tensord::durable
