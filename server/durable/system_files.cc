#include "server/durable/file_system.h"

namespace tensord::durable {

absl::StatusOr<std::unique_ptr<FileSystem>> OpenFileSystem(const std::string& root) {
  return OpenPosixFiles(root);
}

}  // namespace tensord::durable
