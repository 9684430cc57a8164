#ifndef TENSORD_KERNELS_TENSOR_CGROUP_H_
#define TENSORD_KERNELS_TENSOR_CGROUP_H_

#include <string>
#include <string_view>
#include <vector>

namespace tensord {

struct Cgroup {
  std::string folder;  // May not exist.
  bool v2 = false;
};

// This process's cgroups for a controller such as "cpu", and their ancestors, whose limits all
// hold. `root` is put before /proc and /sys; it is empty except in tests.
std::vector<Cgroup> CgroupsOf(std::string_view controller, const std::string& root = "");

}  // namespace tensord

#endif  // TENSORD_KERNELS_TENSOR_CGROUP_H_
