#ifndef TENSORD_SERVER_MODELS_CONFIG_CHECK_H_
#define TENSORD_SERVER_MODELS_CONFIG_CHECK_H_

#include "server/models/triton_config.h"
#include "server/store/program.h"

namespace tensord {

// Holds the inputs, outputs and max_batch_size of a config.pbtxt to the program's signature, and
// fills in from that what the file leaves out.
absl::StatusOr<ModelConfig> CheckConfig(const TritonConfig& config, const Program& program);

}  // namespace tensord

#endif  // TENSORD_SERVER_MODELS_CONFIG_CHECK_H_
