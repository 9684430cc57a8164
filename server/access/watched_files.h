#ifndef TENSORD_SERVER_ACCESS_WATCHED_FILES_H_
#define TENSORD_SERVER_ACCESS_WATCHED_FILES_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace tensord {

// Small files that belong together. Their contents are compared, so it does not matter how they
// are replaced: in place, by a rename, or through a link as Kubernetes does.
class WatchedFiles {
 public:
  struct File {
    std::string_view flag;
    std::string path;
  };
  // In the order of the files; none is empty.
  using Contents = absl::StatusOr<std::vector<std::string>>;

  explicit WatchedFiles(std::vector<File> files) : files_(std::move(files)) {}

  Contents Read();
  // Whether they differ from the last Read, and are as they were at the last call of this. Waiting
  // for that keeps a file that is half written, or a key without its certificate, from being used.
  bool HaveSettledAnew();

 private:
  Contents Look() const;

  const std::vector<File> files_;
  Contents read_;
  Contents seen_;
};

}  // namespace tensord

#endif  // TENSORD_SERVER_ACCESS_WATCHED_FILES_H_
