#ifndef TENSORD_SERVER_MODELS_PROGRAM_FILE_H_
#define TENSORD_SERVER_MODELS_PROGRAM_FILE_H_

#include "server/models/footprint.h"
#include "server/models/triton_config.h"
#include "server/schedule/scheduler.h"
#include "server/store/program.h"

namespace tensord {

// An ONNX model; or, if its name ends in ".json", a Graph or a LoadProgramRequest.
struct ProgramFile {
  Path path;
  Path home;  // External data must lie within it.
  std::string name;
  int64_t model_version = 1;
  // Both are null without a config.pbtxt. What it sets beats what a JSON file does.
  const TritonConfig* config = nullptr;
  std::shared_ptr<const ModelConfig> model_config;
};

// Blocks. `footprint` gets the files that are opened.
absl::StatusOr<ProgramPtr> BuildFromFile(Scheduler& scheduler, const Caller& caller,
                                         const ProgramFile& file, Footprint& footprint);

}  // namespace tensord

#endif  // TENSORD_SERVER_MODELS_PROGRAM_FILE_H_
