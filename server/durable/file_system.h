// All that the data folder asks of the system, so that tests can make any step fail.
//
// Paths lie within the folder, and errors name them. NOT_FOUND: no such file. RESOURCE_EXHAUSTED:
// the disk is full. INTERNAL: any other refusal. All methods block, and are thread-safe.
#ifndef TENSORD_SERVER_DURABLE_FILE_SYSTEM_H_
#define TENSORD_SERVER_DURABLE_FILE_SYSTEM_H_

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "formats/input_file.h"

namespace tensord::durable {

class File {
 public:
  virtual ~File() = default;

  virtual absl::StatusOr<uint64_t> Size() = 0;
  // DATA_LOSS unless all of these bytes are there.
  virtual absl::Status Read(uint64_t offset, size_t bytes, void* into) = 0;
  // A failure may have written some of them.
  virtual absl::Status Write(uint64_t offset, std::string_view bytes) = 0;
  // Sets blocks aside for later writes, where the file system can. The size stays.
  virtual absl::Status Reserve(uint64_t offset, uint64_t bytes) = 0;
  virtual absl::Status Truncate(uint64_t size) = 0;
  // Makes the contents outlast a loss of power; the name takes SyncFolder. After a failure, what
  // was written since the last success may be lost even if a later call succeeds.
  virtual absl::Status Sync() = 0;
  // Another handle on it, to be mapped.
  virtual absl::StatusOr<InputFile> Share() = 0;
};

using FilePtr = std::unique_ptr<File>;

class FileSystem {
 public:
  // kUpdate needs a file, and kCreate empties any that there is.
  enum class Mode : uint8_t { kRead, kUpdate, kCreate };

  virtual ~FileSystem() = default;

  virtual absl::StatusOr<FilePtr> Open(const std::string& path, Mode mode) = 0;
  virtual absl::StatusOr<std::vector<std::string>> List(const std::string& folder) = 0;
  // It may exist already.
  virtual absl::Status MakeFolder(const std::string& folder) = 0;
  virtual absl::Status Rename(const std::string& from, const std::string& to) = 0;
  // It may be absent already.
  virtual absl::Status Remove(const std::string& path) = 0;
  // "." is the data folder itself.
  virtual absl::Status SyncFolder(const std::string& folder) = 0;
};

// Makes the folder if its parent exists, and locks it for as long as the result lives.
absl::StatusOr<std::unique_ptr<FileSystem>> OpenPosixFiles(const std::string& root);

// The one that the server uses. Tests link a definition of their own, which wraps the above.
absl::StatusOr<std::unique_ptr<FileSystem>> OpenFileSystem(const std::string& root);

// For an errno. `action` is a verb: "write".
absl::Status DiskError(int number, std::string_view action, std::string_view path);
// DATA_LOSS. `how` goes on after "`path` is damaged: ".
absl::Status Damaged(std::string_view path, std::string_view how);

}  // namespace tensord::durable

#endif  // TENSORD_SERVER_DURABLE_FILE_SYSTEM_H_
