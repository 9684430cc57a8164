#include "kernels/cpu/context.h"

#include <unistd.h>

namespace tensord::cpu {

Tuning Tuning::ForThisMachine() {
  Tuning tuning;
  // Half of the last cache, as the input needs the other half. A server chip reports a cache that
  // dozens of cores share, hence the ceiling.
  if (const int64_t cache = sysconf(_SC_LEVEL3_CACHE_SIZE); cache > 0) {
    tuning.stream_bytes = std::clamp(cache / 2, int64_t{4} << 20, int64_t{16} << 20);
  }
  return tuning;
}

void Context::ForEachPiece(int64_t count, absl::FunctionRef<void(int64_t)> piece) const {
  if (workers == nullptr || count <= 1) {
    for (int64_t i = 0; i < count && (i == 0 || !stopped()); ++i) piece(i);
    return;
  }
  workers->ParallelFor(count, [&](int64_t i) {
    if (!stopped()) piece(i);
  });
}

void Context::ForEachRange(int64_t count, int64_t grain,
                           absl::FunctionRef<void(int64_t, int64_t)> range) const {
  if (count <= grain) {
    if (count > 0) range(0, count);
    return;
  }
  ForEachPiece(DivideUp(count, grain),
               [&](int64_t i) { range(i * grain, std::min(count, (i + 1) * grain)); });
}

}  // namespace tensord::cpu
