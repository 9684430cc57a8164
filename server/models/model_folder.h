// The folder that --model-dir names, as the methods see it.
#ifndef TENSORD_SERVER_MODELS_MODEL_FOLDER_H_
#define TENSORD_SERVER_MODELS_MODEL_FOLDER_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "kernels/runtime/task.h"

namespace tensord {

// One file of the folder, or one version of a model there.
struct ModelStatus {
  enum class Kind : uint8_t { kProgram, kTensors };
  enum class State : uint8_t { kReady, kLoading, kFailed, kUnloaded };

  std::string name;
  int64_t model_version = 0;  // 0 for tensors, and for a model that has no version to load.
  std::string path;           // Within the folder.
  Kind kind = Kind::kProgram;
  State state = State::kLoading;
  // Why the last load failed. One that is ready all the same serves what it had before.
  absl::Status error;
  std::vector<std::string> ignored;  // The settings of its config.pbtxt that have no effect.
};

// Thread-safe. Changes are made one at a time, and their tasks go on in the pool once done.
class ModelFolder {
 public:
  virtual ~ModelFolder() = default;

  // Whether all that the folder had at the start is loaded and warm, or has failed.
  virtual bool ready() const = 0;
  // Sorted by name, and then by version.
  virtual std::vector<ModelStatus> List() const = 0;

  // Loads what has changed and unloads what is gone: of `name`, or of all if that is empty. A model
  // that fails is no error here; List tells of it. NOT_FOUND if the folder has no such name.
  virtual Task<absl::Status> Reload(std::string name) = 0;
  // Stops serving `name`, until it is reloaded by name. Runs that have begun go on.
  virtual Task<absl::Status> Unload(std::string name) = 0;
};

// FAILED_PRECONDITION, for a server without one.
inline absl::Status NoModelFolder() {
  return MakeError(absl::StatusCode::kFailedPrecondition, "NO_MODEL_FOLDER", "model-dir",
                   "this server was started without --model-dir");
}

}  // namespace tensord

#endif  // TENSORD_SERVER_MODELS_MODEL_FOLDER_H_
