#ifndef TENSORD_SERVER_TELEMETRY_DURATIONS_H_
#define TENSORD_SERVER_TELEMETRY_DURATIONS_H_

#include <array>
#include <atomic>
#include <cstdint>
#include <limits>

#include "absl/time/time.h"
#include "prometheus/client_metric.h"

namespace tensord {

// A histogram of times. prometheus-cpp's takes a lock for each, which cost a tiny run a twentieth
// of its instructions. Thread-safe.
class Durations {
 public:
  void Observe(absl::Duration time) {
    const int64_t nanos = absl::ToInt64Nanoseconds(time);
    size_t bucket = 0;
    while (bucket < kMicros.size() && nanos > kMicros[bucket] * 1000) ++bucket;
    counts_[bucket].fetch_add(1, std::memory_order_relaxed);
    if (nanos > 0) seconds_.fetch_add(static_cast<double>(nanos) / 1e9, std::memory_order_relaxed);
  }

  prometheus::ClientMetric::Histogram Read() const {
    prometheus::ClientMetric::Histogram histogram;
    histogram.sample_sum = seconds_.load(std::memory_order_relaxed);
    for (size_t i = 0; i < counts_.size(); ++i) {
      histogram.sample_count += counts_[i].load(std::memory_order_relaxed);
      histogram.bucket.push_back({.cumulative_count = histogram.sample_count,
                                  .upper_bound = i < kMicros.size()
                                                     ? static_cast<double>(kMicros[i]) / 1e6
                                                     : std::numeric_limits<double>::infinity()});
    }
    return histogram;
  }

 private:
  static constexpr auto kMicros =
      std::to_array<int64_t>({2, 10, 50, 250, 1'000, 2'500, 5'000, 10'000, 25'000, 50'000, 100'000,
                              250'000, 1'000'000, 5'000'000, 30'000'000});

  std::array<std::atomic<uint64_t>, kMicros.size() + 1> counts_{};
  std::atomic<double> seconds_ = 0;
};

}  // namespace tensord

#endif  // TENSORD_SERVER_TELEMETRY_DURATIONS_H_
