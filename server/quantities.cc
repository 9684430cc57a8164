#include "server/quantities.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "kernels/tensor/cgroup.h"

namespace tensord {

std::optional<uint64_t> ParseSize(std::string_view text) {
  const size_t digits = std::min(text.find_first_not_of("0123456789."), text.size());
  double number = 0;
  if (!absl::SimpleAtod(text.substr(0, digits), &number)) return std::nullopt;
  const std::string unit = absl::AsciiStrToLower(absl::StripAsciiWhitespace(text.substr(digits)));
  if (!unit.empty() && unit != "b") {
    const size_t power = std::string_view("kmgt").find(unit[0]);
    const std::string rest = unit.substr(1);
    if (power == std::string::npos ||
        !(rest.empty() || rest == "i" || rest == "ib" || rest == "b")) {
      return std::nullopt;
    }
    number *= std::pow(rest == "b" ? 1000 : 1024, power + 1);
  }
  return number <= 0x1p60 ? std::optional(static_cast<uint64_t>(number)) : std::nullopt;
}

std::optional<absl::Duration> ParseDuration(std::string_view text) {
  absl::Duration duration;
  if (!absl::ParseDuration(text, &duration) &&
      !absl::ParseDuration(std::string(text) + "s", &duration)) {
    return std::nullopt;
  }
  return duration >= absl::ZeroDuration() ? std::optional(duration) : std::nullopt;
}

uint64_t AvailableMemory() {
  uint64_t bytes = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGE_SIZE);
  for (const Cgroup& group : CgroupsOf("memory")) {
    const char* file = group.v2 ? "/memory.max" : "/memory.limit_in_bytes";
    uint64_t limit = 0;
    if (std::ifstream(group.folder + file) >> limit) bytes = std::min(bytes, limit);
  }
  return bytes;
}

uint64_t OpenFileLimit() {
  rlimit limit = {};
  return getrlimit(RLIMIT_NOFILE, &limit) == 0 ? limit.rlim_cur : 1024;
}

void RaiseOpenFileLimit() {
  rlimit limit = {};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace tensord
