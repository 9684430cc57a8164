// A model's config.pbtxt, in Triton's text format. Free of protobuf.
#ifndef TENSORD_SERVER_MODELS_TRITON_CONFIG_H_
#define TENSORD_SERVER_MODELS_TRITON_CONFIG_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/store/model_config.h"

namespace tensord {

// One entry of model_warmup.
struct WarmupRequest {
  struct Input {
    std::string name;
    std::optional<DType> dtype;
    Shape dims;
    bool zeros = false;
    std::string file;  // In the model's "warmup" folder. With neither, the elements are made up.
  };

  std::string name;
  int64_t batch_size = 1;
  int64_t count = 1;
  std::vector<Input> inputs;
};

struct TritonConfig {
  // An input or output as the file has it, before it is checked against a model.
  struct Declared {
    ModelConfig::Value value;
    bool has_dtype = false;
  };

  ModelConfig model;  // Without its inputs and outputs.
  std::vector<Declared> inputs;
  std::vector<Declared> outputs;
  std::string model_filename;  // Empty for the usual one.
  std::string device;
  std::string precision;
  // The versions to serve: these if any, else so many of the highest, else all.
  std::vector<int64_t> specific_versions;
  size_t latest_versions = 0;
  std::vector<WarmupRequest> warmups;
};

// `name` is the folder's. UNSUPPORTED_MODEL for a setting that cannot be honoured and would change
// the answers; any other that has no effect is listed in `model.ignored`.
absl::StatusOr<TritonConfig> ParseTritonConfig(std::string_view text, std::string_view name,
                                               bool has_gpu);

}  // namespace tensord

#endif  // TENSORD_SERVER_MODELS_TRITON_CONFIG_H_
