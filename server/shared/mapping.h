#ifndef TENSORD_SERVER_SHARED_MAPPING_H_
#define TENSORD_SERVER_SHARED_MAPPING_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"

namespace tensord {

// An open file or folder of a memory file system.
class SharedFile {
 public:
  using Id = std::pair<uint64_t, uint64_t>;  // Device and inode.

  // Other file systems could keep a thread in a page fault for as long as a disk or a peer likes.
  static absl::StatusOr<SharedFile> OpenFolder(const std::string& path);
  // A plain file directly within this folder.
  absl::StatusOr<SharedFile> Open(std::string_view name) const;

  SharedFile(SharedFile&& other) noexcept
      : fd_(std::exchange(other.fd_, -1)), id_(std::move(other.id_)) {}
  SharedFile& operator=(SharedFile&&) = delete;
  ~SharedFile();

  Id id() const { return id_; }
  size_t size() const;  // At this moment.

 private:
  friend class Mapping;

  explicit SharedFile(int fd) : fd_(fd) {}

  int fd_;
  Id id_;
};

// Part of a client's file in the server's memory. Touching it never raises a signal: if the file
// has shrunk, the memory turns into private zeros, and `intact` says so. Thread-safe.
class Mapping {
 public:
  static constexpr size_t kMostAtOnce = 1024;

  // `size` is above 0, and the part lies within the file.
  static absl::StatusOr<std::unique_ptr<Mapping>> Map(SharedFile file, size_t offset, size_t size);
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }
  size_t offset() const { return offset_; }  // In the file.
  SharedFile::Id file() const { return file_.id(); }

  // Whether all that was read and written so far was the file's. Once false, always false.
  bool intact() const;

  struct Guard;

 private:
  Mapping(SharedFile file, Guard& guard, std::byte* data, size_t offset, size_t size)
      : file_(std::move(file)), guard_(guard), data_(data), offset_(offset), size_(size) {}

  const SharedFile file_;
  Guard& guard_;
  std::byte* const data_;
  const size_t offset_;
  const size_t size_;
};

}  // namespace tensord

#endif  // TENSORD_SERVER_SHARED_MAPPING_H_
