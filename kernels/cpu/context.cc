#include "kernels/cpu/context.h"

#include <unistd.h>

#include <atomic>
#include <vector>

namespace tensord::cpu {

Tuning Tuning::ForThisMachine() {
  Tuning tuning;
  // The input needs the rest of the last cache. A server chip reports a cache that dozens of cores
  // share, so a larger one does not raise the default.
  if (const int64_t cache = sysconf(_SC_LEVEL3_CACHE_SIZE); cache > 0) {
    tuning.stream_bytes = std::clamp(cache / 2, int64_t{4} << 20, tuning.stream_bytes);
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

void Context::ForEachPieceInLane(int64_t count, absl::FunctionRef<void(int64_t, int)> piece) const {
  if (workers == nullptr || count <= 1) {
    return ForEachPiece(count, [&](int64_t i) { piece(i, 0); });
  }
  struct alignas(kLineBytes) Lane {
    std::atomic<bool> taken = false;
  };
  std::vector<Lane> lanes(threads());
  ForEachPiece(count, [&](int64_t i) {
    // A thread goes back to the lane whose memory its cache holds.
    thread_local size_t last = 0;
    size_t lane = last % lanes.size();
    while (lanes[lane].taken.exchange(true, std::memory_order_acquire)) {
      lane = (lane + 1) % lanes.size();
    }
    last = lane;
    piece(i, static_cast<int>(lane));
    lanes[lane].taken.store(false, std::memory_order_release);
  });
}

}  // namespace tensord::cpu
