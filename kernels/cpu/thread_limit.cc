#include "kernels/cpu/thread_limit.h"

#include <sched.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <limits>
#include <thread>

#include "kernels/cpu/backend.h"
#include "kernels/tensor/cgroup.h"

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
  for (const Cgroup& group : CgroupsOf("cpu", root)) {
    const std::optional<int> quota = ReadQuota(group.folder, group.v2);
    if (quota && (!tightest || *quota < *tightest)) tightest = quota;
  }
  return tightest;
}

int AvailableThreads() {
  const int allowed = AffinityProcessors();
  return std::max(1, std::min(allowed, CgroupProcessors("").value_or(allowed)));
}

}  // namespace tensord::cpu
