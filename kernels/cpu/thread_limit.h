#ifndef TENSORD_KERNELS_CPU_THREAD_LIMIT_H_
#define TENSORD_KERNELS_CPU_THREAD_LIMIT_H_

#include <optional>
#include <string>

namespace tensord::cpu {

// The tightest CPU quota of this process's cgroup (v1 or v2) and its ancestors, in processors,
// rounded up. `root` is put before /proc and /sys; it is empty except in tests.
std::optional<int> CgroupProcessors(const std::string& root);

}  // namespace tensord::cpu

#endif  // TENSORD_KERNELS_CPU_THREAD_LIMIT_H_
