#include "server/shared/mapping.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <system_error>

#include "kernels/tensor/error.h"

namespace tensord {

// What the signal handler knows of one mapping.
struct Mapping::Guard {
  std::atomic<bool> taken;
  std::atomic<std::byte*> begin;  // Null unless `length` is set.
  std::atomic<size_t> length;
  std::atomic<bool> broken;
};

namespace {

std::array<Mapping::Guard, Mapping::kMostAtOnce> guards;
struct sigaction earlier_action;

std::string LastError() { return std::generic_category().message(errno); }

// Makes the system call itself, since a sanitizer's wrapper is not safe in a signal handler.
bool Detach(Mapping::Guard& guard) {
  guard.broken = true;
  return syscall(SYS_mmap, guard.begin.load(), guard.length.load(), PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0) != -1;
}

// The thread that faults holds its mapping, so that guard stays as it is. Others may change hands.
void OnBusError(int /*signal*/, siginfo_t* info, void* /*context*/) {
  const int saved = errno;
  const auto address = reinterpret_cast<uintptr_t>(info->si_addr);
  const bool is_fault = info->si_code > 0;
  bool mended = false;
  for (Mapping::Guard& guard : guards) {
    std::byte* const begin = guard.begin;
    if (is_fault && begin != nullptr &&
        address - reinterpret_cast<uintptr_t>(begin) < guard.length && begin == guard.begin) {
      mended = Detach(guard);
      break;
    }
  }
  if (!mended) {
    // The instruction runs again, and meets what it would have met without this handler.
    sigaction(SIGBUS, &earlier_action, nullptr);
    if (!is_fault) (void)raise(SIGBUS);
  }
  errno = saved;
}

Mapping::Guard* TakeGuard() {
  [[maybe_unused]] static const int kInstalled = [] {
    struct sigaction action = {};
    action.sa_sigaction = OnBusError;
    action.sa_flags = SA_SIGINFO;
    return sigaction(SIGBUS, &action, &earlier_action);
  }();
  for (Mapping::Guard& guard : guards) {
    if (!guard.taken.exchange(true)) return &guard;
  }
  return nullptr;
}

bool IsInMemory(int fd) {
  struct statfs system = {};
  return fstatfs(fd, &system) == 0 &&
         (system.f_type == TMPFS_MAGIC || system.f_type == HUGETLBFS_MAGIC);
}

struct stat StatusOf(int fd) {
  struct stat status = {};
  fstat(fd, &status);
  return status;
}

}  // namespace

absl::StatusOr<SharedFile> SharedFile::OpenFolder(const std::string& path) {
  SharedFile folder(open(path.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (folder.fd_ < 0) return Invalid("cannot open the folder ", Quote(path), ": ", LastError());
  if (!IsInMemory(folder.fd_)) {
    return Invalid(Quote(path), " is not on a tmpfs or hugetlbfs, as /dev/shm is");
  }
  return folder;
}

absl::StatusOr<SharedFile> SharedFile::Open(std::string_view name) const {
  if (name.empty() || name.find_first_of(std::string_view("/\0", 2)) != std::string_view::npos) {
    return Invalid(Quote(name), " is not the name of a file directly within --shared-memory");
  }
  // Without O_NONBLOCK, the holder of a lease could keep this waiting.
  SharedFile file(openat(fd_, std::string(name).c_str(),
                         O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
  if (file.fd_ < 0) {
    const int error = errno;
    const std::string message = absl::StrCat(
        "the server cannot open ", Quote(name),
        " in --shared-memory: ", error == ELOOP ? "it is a symbolic link" : LastError());
    if (error == ENOENT) {
      return MakeError(absl::StatusCode::kNotFound, "FILE_NOT_FOUND", name, message);
    }
    if (error == EMFILE || error == ENFILE) return absl::UnavailableError(message);
    return error == EACCES || error == EPERM ? absl::PermissionDeniedError(message)
                                             : Invalid(message);
  }
  const struct stat status = StatusOf(file.fd_);
  if (!S_ISREG(status.st_mode) || !IsInMemory(file.fd_)) {
    return Invalid(Quote(name), " in --shared-memory is not a plain file in memory");
  }
  file.id_ = {status.st_dev, status.st_ino};
  return file;
}

SharedFile::~SharedFile() {
  if (fd_ >= 0) close(fd_);
}

size_t SharedFile::size() const { return StatusOf(fd_).st_size; }

absl::StatusOr<std::unique_ptr<Mapping>> Mapping::Map(SharedFile file, size_t offset, size_t size) {
  Guard* guard = TakeGuard();
  if (guard == nullptr) return absl::UnavailableError("too many regions are mapped");
  const auto page = static_cast<size_t>(StatusOf(file.fd_).st_blksize);
  const size_t head = offset % page;
  const size_t length = (head + size + page - 1) / page * page;
  void* begin = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_SHARED, file.fd_,
                     static_cast<off_t>(offset - head));
  if (begin == MAP_FAILED) {
    const std::string why = LastError();
    guard->taken = false;
    return absl::FailedPreconditionError("the server cannot map the file: " + why);
  }
  guard->broken = false;
  guard->length = length;
  guard->begin = static_cast<std::byte*>(begin);
  return std::unique_ptr<Mapping>(
      new Mapping(std::move(file), *guard, static_cast<std::byte*>(begin) + head, offset, size));
}

Mapping::~Mapping() {
  munmap(guard_.begin.exchange(nullptr), guard_.length);
  guard_.taken = false;
}

// Within the file's last page, what was cut off reads as zeros and raises nothing.
bool Mapping::intact() const {
  if (!guard_.broken && file_.size() >= offset_ + size_) return true;
  Detach(guard_);  // Also frees what has been written to the zeros.
  return false;
}

}  // namespace tensord
