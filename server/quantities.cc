#include "server/quantities.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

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
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    // "0::/path" in version 2, and "4:memory:/path" in version 1.
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3 || !(fields[1].empty() || fields[1] == "memory")) continue;
    const std::filesystem::path root = std::filesystem::path("/sys/fs/cgroup") / fields[1];
    const char* file = fields[1].empty() ? "memory.max" : "memory.limit_in_bytes";
    for (auto group = std::filesystem::path(fields[2]).relative_path();;
         group = group.parent_path()) {
      uint64_t limit = 0;
      if (std::ifstream(root / group / file) >> limit) bytes = std::min(bytes, limit);
      if (group.empty()) break;
    }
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
