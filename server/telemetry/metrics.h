// The server's Prometheus metrics, which docs/server.md lists.
#ifndef TENSORD_SERVER_TELEMETRY_METRICS_H_
#define TENSORD_SERVER_TELEMETRY_METRICS_H_

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/runtime/device.h"

namespace tensord {

// What is read at each scrape.
struct Gauges {
  struct OfDevice {
    std::string name;
    std::string description;
    bool is_gpu = false;
    DeviceStats stats;
  };

  struct Batching {
    size_t waiting = 0;
    uint64_t batches = 0;
    uint64_t joined_runs = 0;
    uint64_t failed = 0;
  };

  struct Durable {
    uint64_t bytes = 0;
    size_t entries = 0;
    size_t damaged = 0;
  };

  std::vector<OfDevice> devices;
  Durable durable;
  Batching batching;
  // The versions and files of --model-dir, by what became of them. Empty without one.
  std::vector<std::pair<std::string, size_t>> models;
  size_t waiting_for_memory = 0;
  size_t open_calls = 0;
  size_t resident_tensors = 0;
  size_t resident_bytes = 0;
  size_t shared_memory_bytes = 0;
};

// Thread-safe. Label values come from the sets given at the start, never from a client.
class Metrics {
 public:
  struct Labels {
    std::vector<std::string_view> methods;
    std::vector<std::string_view> ops;
    std::vector<std::string_view> devices;
  };

  explicit Metrics(const Labels& labels);
  ~Metrics();

  // Serves /metrics at HOST:PORT until StopServing, and returns the port.
  absl::StatusOr<int> Serve(const std::string& address, std::function<Gauges()> gauges);
  void StopServing();

  // `method` is a place in Labels::methods.
  void CountCall(size_t method, absl::StatusCode code);
  void CountRun(absl::StatusCode code);
  void TimeRun(std::string_view op, std::string_view device, const Timing& timing);
  void CountReceived(size_t bytes);
  void CountSent(size_t bytes);

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace tensord

#endif  // TENSORD_SERVER_TELEMETRY_METRICS_H_
