#ifndef TENSORD_SERVER_STORE_VERSION_H_
#define TENSORD_SERVER_STORE_VERSION_H_

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "absl/time/clock.h"

namespace tensord {

inline std::atomic<uint64_t> version_clock_lead = 0;

// The time in microseconds, and whatever KeepVersionsAbove has added.
inline uint64_t VersionClock() {
  return absl::ToUnixMicros(absl::Now()) + version_clock_lead.load(std::memory_order_relaxed);
}

// For what an earlier server may have given out, whatever its clock said. Call it at the start.
inline void KeepVersionsAbove(uint64_t version) {
  if (const uint64_t now = VersionClock(); now <= version) version_clock_lead += version - now + 1;
}

// Advances `last`, and returns it. Versions follow the clock, so that one from before a restart
// matches nothing after it, and the gap between two tells nobody how much others have stored.
inline uint64_t NextVersion(uint64_t& last) {
  return last = std::max<uint64_t>(last + 1, VersionClock());
}

}  // namespace tensord

#endif  // TENSORD_SERVER_STORE_VERSION_H_
