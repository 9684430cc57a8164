// Sizes and times as people write them, and the memory that the machine allows.
#ifndef TENSORD_SERVER_QUANTITIES_H_
#define TENSORD_SERVER_QUANTITIES_H_

#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/time/time.h"

namespace tensord {

// "4096", "1.5GiB". K, M, G and T count in 1024s, as KiB and Ki do; KB, MB, GB and TB in 1000s.
std::optional<uint64_t> ParseSize(std::string_view text);

// "500ms", "2s", "1m30s", or a number of seconds. Never negative.
std::optional<absl::Duration> ParseDuration(std::string_view text);

// The smallest of the physical memory and the limits of this process's cgroups.
uint64_t AvailableMemory();

// How many files and connections the process may have open, and making that as many as it can be.
uint64_t OpenFileLimit();
void RaiseOpenFileLimit();

}  // namespace tensord

#endif  // TENSORD_SERVER_QUANTITIES_H_
