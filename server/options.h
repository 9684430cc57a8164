// The server's settings, from flags, the environment and a file, in that order of precedence.
#ifndef TENSORD_SERVER_OPTIONS_H_
#define TENSORD_SERVER_OPTIONS_H_

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "absl/time/time.h"
#include "server/access/settings.h"
#include "server/telemetry/log.h"

namespace tensord {

struct DeviceChoice {
  enum class Gpus : uint8_t { kIfAny, kNone, kRequired };

  Gpus gpus = Gpus::kIfAny;
  std::vector<int> ordinals;  // Empty for all that are visible.
};

struct Options {
  std::string listen;
  std::string metrics_listen;  // Empty for none.
  std::string model_dir;       // Empty for none.
  AccessSettings access;
  TransportLimits transport;
  std::string data_dir;  // Empty for none.
  uint64_t max_data_size = 0;
  std::string shared_memory;  // Empty for none.
  uint64_t max_shared_memory = 0;

  uint64_t threads = 0;
  DeviceChoice devices;
  uint64_t max_memory = 0;
  uint64_t max_gpu_memory = 0;
  absl::Duration gpu_timeout;
  absl::Duration time_slice;

  uint64_t max_message_size = 0;
  uint64_t max_values_size = 0;
  uint64_t max_receive_memory = 0;
  uint64_t max_resident_memory = 0;
  uint64_t max_requests = 0;
  uint64_t max_streams = 0;
  uint64_t max_rank = 0;
  uint64_t max_nesting = 0;
  uint64_t max_name_size = 0;
  uint64_t max_programs = 0;
  uint64_t max_nodes = 0;
  uint64_t max_outputs = 0;
  uint64_t max_iterations = 0;
  bool optimize = true;
  uint64_t max_tensors = 0;
  absl::Duration max_queue_wait;
  absl::Duration max_backlog;
  absl::Duration max_run_time;
  absl::Duration stall_timeout;
  uint64_t min_transfer_rate = 0;

  absl::Duration drain_delay;
  absl::Duration drain_timeout;
  LogLevel log_level = LogLevel::kInfo;
  bool log_json = false;
  absl::Duration slow_request;
  std::string otlp_endpoint;  // Empty for no traces.
  double trace_ratio = 1;

  // Each limit by the name of its flag: bytes, counts, and milliseconds.
  std::map<std::string, uint64_t> Limits() const;
};

// The options, or the code to exit with after help, the version or an error has been printed.
// Overwrites a token in `argv`, which other users can see.
std::variant<Options, int> ParseOptions(int argc, char** argv, int available_threads);

}  // namespace tensord

#endif  // TENSORD_SERVER_OPTIONS_H_
