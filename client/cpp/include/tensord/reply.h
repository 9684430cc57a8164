// What the server answers. The fields are those of tensor_service.proto.
#ifndef TENSORD_CLIENT_CPP_INCLUDE_TENSORD_REPLY_H_
#define TENSORD_CLIENT_CPP_INCLUDE_TENSORD_REPLY_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tensord/request.h"
#include "tensord/status.h"
#include "tensord/tensor.h"

namespace tensord::client {

// For people: its names and words may change.
struct Explanation {
  struct Step {
    std::string kernel;
    std::string detail;
    std::string origin;
    std::vector<std::string> fused;
    std::vector<Parameter> outputs;
    std::optional<float> time_us;
  };
  struct Part {
    std::string device;
    std::string within;
    int64_t runs = 0;
    int64_t num_steps = 0;
    std::vector<Step> steps;
  };

  std::vector<Part> parts;
  uint64_t peak_bytes = 0;
  std::string note;
  // All of the above, as lines to read.
  std::vector<std::string> text;
};

struct Timing {
  float queue_us = 0;
  float compute_us = 0;
  float transfer_us = 0;
  int32_t joined_runs = 0;
};

struct RunResult {
  std::vector<Output> outputs;
  std::string device;
  Timing timing;
  // If the request asked for one.
  Explanation explanation;
};

struct TensorInfo {
  std::string name;
  TensorType type;
  std::string device;
  uint64_t version = 0;
  uint64_t size_bytes = 0;
  uint32_t idle_seconds = 0;
  bool durable = false;
};

struct ProgramInfo {
  std::string name;
  std::vector<Parameter> inputs;
  std::vector<Parameter> outputs;
  uint64_t version = 0;
  int64_t model_version = 0;
  uint64_t size_bytes = 0;
  std::string device;
  int32_t max_batch = 0;
  std::string precision;
};

// One file of the server's --model-dir, or one version of a model there.
struct ModelStatus {
  std::string name;
  int64_t model_version = 0;
  std::string path;
  std::string kind;
  std::string state;
  // Why its last load failed, if it did.
  Status error;
  std::vector<std::string> ignored;
};

struct OpInfo {
  struct Argument {
    std::string name;
    std::string doc;
    bool required = false;
    std::optional<Value> default_value;
  };

  std::string name;
  std::string doc;
  std::vector<Argument> parameters;
  std::vector<std::string> outputs;
  // The dtypes for which "cpu" and "cuda" have a kernel.
  std::map<std::string, std::vector<std::string>> kernels;
  // Works as it stands.
  RunRequest example;
};

struct ServerInfo {
  struct Device {
    std::string name;
    std::string description;
    uint64_t memory_bytes = 0;
    uint64_t memory_used_bytes = 0;
  };

  std::string version;
  std::string instance;
  std::vector<Device> devices;
  // By the name of each flag, in bytes, counts and milliseconds.
  std::map<std::string, uint64_t> limits;
  // The folder of --shared-memory, as the server sees it; empty if that is off.
  std::string shared_memory;
};

}  // namespace tensord::client

#endif  // TENSORD_CLIENT_CPP_INCLUDE_TENSORD_REPLY_H_
