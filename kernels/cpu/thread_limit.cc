#include "kernels/cpu/thread_limit.h"

#include <sched.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <limits>
#include <thread>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "kernels/cpu/backend.h"

namespace tensord::cpu {
namespace {

// No quota is spelt "max" in v2, which leaves `quota` zero, and -1 in v1.
std::optional<int> ReadQuota(const std::string& folder, bool v2) {
  int64_t quota = 0;
  int64_t period = 0;
  if (v2) {
    std::ifstream(folder + "/cpu.max") >> quota >> period;
  } else {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(
      std::min<int64_t>((quota - 1) / period + 1, std::numeric_limits<int>::max()));
}

int AffinityProcessors() {
  std::array<cpu_set_t, 8> mask{};  // Room for the 8,192 processors that Linux can have.
  if (sched_getaffinity(0, sizeof(mask), mask.data()) != 0) {
    return static_cast<int>(std::thread::hardware_concurrency());
  }
  return CPU_COUNT_S(sizeof(mask), mask.data());
}

}  // namespace

std::optional<int> CgroupProcessors(const std::string& root) {
  std::optional<int> tightest;
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    const std::string& controllers = fields[1];
    const bool v2 = controllers.empty();
    if (!v2 && !absl::StrContains(absl::StrCat(",", controllers, ","), ",cpu,")) continue;
    // A container may see the host's path while its own group is mounted at the top, which the
    // walk reaches last.
    for (std::string path = fields[2];; path.resize(path.rfind('/'))) {
      const auto quota = ReadQuota(absl::StrCat(root, "/sys/fs/cgroup/", controllers, path), v2);
      if (quota && (!tightest || *quota < *tightest)) tightest = quota;
      if (!absl::StrContains(path, '/')) break;
    }
  }
  return tightest;
}

int AvailableThreads() {
  const int allowed = AffinityProcessors();
  return std::max(1, std::min(allowed, CgroupProcessors("").value_or(allowed)));
}

}  // namespace tensord::cpu
