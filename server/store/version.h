#ifndef TENSORD_SERVER_STORE_VERSION_H_
#define TENSORD_SERVER_STORE_VERSION_H_

#include <algorithm>
#include <cstdint>

#include "absl/time/clock.h"

namespace tensord {

// Advances `last`, and returns it. Versions follow the clock, so that one from before a restart
// matches nothing after it, and the gap between two tells nobody how much others have stored.
inline uint64_t NextVersion(uint64_t& last) {
  return last = std::max<uint64_t>(last + 1, absl::ToUnixMicros(absl::Now()));
}

}  // namespace tensord

#endif  // TENSORD_SERVER_STORE_VERSION_H_
