#include "kernels/cpu/context.h"

#include <unistd.h>

namespace tensord::cpu {

Tuning Tuning::ForThisMachine() {
  Tuning tuning;
  // The input needs the rest of the last cache. A server chip reports a cache that dozens of cores
  // share, so a larger one does not raise the default.
  if (const int64_t cache = sysconf(_SC_LEVEL3_CACHE_SIZE); cache > 0) {
    tuning.stream_bytes = std::clamp(cache / 8 * 5, int64_t{4} << 20, tuning.stream_bytes);
  }
  return tuning;
}

void Context::ForEachPiece(int64_t count, absl::FunctionRef<void(int64_t)> piece) const {
  if (workers == nullptr || count <= 1) {
    for (int64_t i = 0; i < count && (i == 0 || !stopped()); ++i) piece(i);
    return;
  }
  // In waves, or a stopped job would still have to count through all its pieces.
  constexpr int64_t kWave = int64_t{1} << 16;
  for (int64_t first = 0; first < count && !stopped(); first += kWave) {
    workers->ParallelFor(std::min(kWave, count - first), [&](int64_t i) {
      if (!stopped()) piece(first + i);
    });
  }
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
