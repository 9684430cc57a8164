#include "server/models/mapped_file.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstring>

#include "server/models/program_build.h"

namespace tensord {
namespace {

absl::Status NoMapping() { return Within("the system refused to map it", FileError(errno)); }

// Over a network, a mapping faults even when a new file is renamed over its own.
bool IsLocal(const struct statfs& volume) {
  // Older headers lack these.
  constexpr int64_t kErofs = 0xe0f5e1e2;
  constexpr int64_t kXfs = 0x58465342;
  constexpr int64_t kZfs = 0x2fc12fc1;
  switch (volume.f_type) {
    case EXT4_SUPER_MAGIC:
    case kXfs:
    case BTRFS_SUPER_MAGIC:
    case F2FS_SUPER_MAGIC:
    case kZfs:
    case TMPFS_MAGIC:
    case OVERLAYFS_SUPER_MAGIC:
    case SQUASHFS_MAGIC:
    case kErofs: return true;
    default: return false;
  }
}

}  // namespace

// A shared one carries no charge, so a run that stores it under another name stores a copy.
class MappedFile::Part final : public Buffer {
 public:
  Part(void* pages, size_t file_offset, size_t lead, size_t bytes, bool is_private)
      : Buffer(static_cast<std::byte*>(pages) + lead, bytes, nullptr),
        pages_(pages),
        length_(lead + bytes),
        file_offset_(file_offset),
        is_private_(is_private) {}
  ~Part() override { munmap(pages_, length_); }

  bool mapped() const override { return !is_private_; }

  absl::Status MoveToMemory(const InputFile& file, const Scheduler* counted_by,
                            absl::Time deadline) {
    constexpr size_t kPiece = size_t{32} << 20;
    BufferPtr charge;
    if (counted_by != nullptr) {
      // Grown from nothing, since that never queues behind the runs that wait.
      TD_ASSIGN_OR_RETURN(Reservation memory, counted_by->parts().admission.TryAdmit(0));
      TD_RETURN_IF_ERROR(memory.Ensure(length_));
      TD_ASSIGN_OR_RETURN(charge, HoldResident(*counted_by, std::move(memory)));
    }
    void* copy = mmap(nullptr, length_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (copy == MAP_FAILED) return NoMapping();
    absl::Status status;
    if (is_private_) std::memcpy(copy, pages_, length_);
    for (size_t at = 0; !is_private_ && status.ok() && at < length_; at += kPiece) {
      status = absl::Now() > deadline ? absl::DeadlineExceededError("copying them took too long")
                                      : file.Read(file_offset_ + at, std::min(kPiece, length_ - at),
                                                  static_cast<std::byte*>(copy) + at);
    }
    // To a reader this is one step, between pages that hold the same bytes.
    if (status.ok() &&
        mremap(copy, length_, length_, MREMAP_MAYMOVE | MREMAP_FIXED, pages_) == MAP_FAILED) {
      status = NoMapping();
    }
    if (!status.ok()) munmap(copy, length_);
    if (status.ok()) copy_charge_ = std::move(charge);
    return status;
  }

 private:
  void* const pages_;
  const size_t length_;
  const size_t file_offset_;
  const bool is_private_;
  BufferPtr copy_charge_;
};

MappedFile::~MappedFile() {
  if (leased_) fcntl(file_.descriptor(), F_SETLEASE, F_UNLCK);
}

absl::Status MappedFile::Protect() {
  // A writer is announced by a signal, and the usual one would end the process. This one does
  // nothing; WriterWaits asks instead.
  leased_ = fcntl(file_.descriptor(), F_SETSIG, SIGURG) == 0 &&
            fcntl(file_.descriptor(), F_SETLEASE, F_RDLCK) == 0;
  if (leased_) return absl::OkStatus();
  if (errno == EAGAIN) {
    return absl::FailedPreconditionError(
        "it is open for writing, or its file system grants no lease");
  }
  struct stat about = {};
  struct statfs volume = {};
  if (fstat(file_.descriptor(), &about) != 0 || fstatfs(file_.descriptor(), &volume) != 0) {
    return FileError(errno);
  }
  if (!IsLocal(volume)) {
    return absl::FailedPreconditionError("it has no lease, and its file system may not be local");
  }
  modified_ = absl::TimeFromTimespec(about.st_mtim);
  if ((volume.f_flags & ST_RDONLY) != 0 || (about.st_mode & (S_IWUSR | S_IWGRP | S_IWOTH)) == 0) {
    return absl::OkStatus();
  }
  return absl::FailedPreconditionError(
      "it may be written, and a lease needs its owner or CAP_LEASE; mount it read-only, or run "
      "chmod a-w on it");
}

absl::StatusOr<BufferPtr> MappedFile::Map(size_t offset, size_t bytes, bool is_private) {
  const size_t lead = offset % sysconf(_SC_PAGESIZE);
  void* pages = mmap(nullptr, lead + bytes, is_private ? PROT_READ | PROT_WRITE : PROT_READ,
                     is_private ? MAP_PRIVATE : MAP_SHARED, file_.descriptor(),
                     static_cast<off_t>(offset - lead));
  if (pages == MAP_FAILED) return NoMapping();
  auto part = std::make_shared<Part>(pages, offset - lead, lead, bytes, is_private);
  parts_.push_back(part);
  return part;
}

bool MappedFile::InUse() const {
  return !std::ranges::all_of(parts_, [](const auto& part) { return part.expired(); });
}

bool MappedFile::WriterWaits() const { return fcntl(file_.descriptor(), F_GETLEASE) != F_RDLCK; }

bool MappedFile::WasWritten() const {
  struct stat about = {};
  return fstat(file_.descriptor(), &about) != 0 ||
         std::cmp_not_equal(about.st_size, file_.size()) ||
         absl::TimeFromTimespec(about.st_mtim) != modified_;
}

absl::Status MappedFile::MoveToMemory(const Scheduler* counted_by, absl::Time deadline) {
  for (; !parts_.empty(); parts_.pop_back()) {
    if (const std::shared_ptr<Part> part = parts_.back().lock()) {
      TD_RETURN_IF_ERROR(part->MoveToMemory(file_, counted_by, deadline));
    }
  }
  return absl::OkStatus();
}

}  // namespace tensord
