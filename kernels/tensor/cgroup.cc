#include "kernels/tensor/cgroup.h"

#include <fstream>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace tensord {

std::vector<Cgroup> CgroupsOf(std::string_view controller, const std::string& root) {
  const std::string wanted = absl::StrCat(",", controller, ",");
  std::vector<Cgroup> groups;
  std::ifstream list(root + "/proc/self/cgroup");
  for (std::string line; std::getline(list, line);) {
    // "0::/path" in version 2, and "4:cpu,cpuacct:/path" in version 1.
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    const std::string& controllers = fields[1];
    const bool v2 = controllers.empty();
    if (!v2 && !absl::StrContains(absl::StrCat(",", controllers, ","), wanted)) continue;
    // A container may see the host's path while its own group is mounted at the top, which the
    // walk reaches last.
    for (std::string path = fields[2];; path.resize(path.rfind('/'))) {
      groups.push_back({absl::StrCat(root, "/sys/fs/cgroup/", controllers, path), v2});
      if (!absl::StrContains(path, '/')) break;
    }
  }
  return groups;
}

}  // namespace tensord
