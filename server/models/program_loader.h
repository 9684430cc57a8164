// From the files of one model to its programs.
#ifndef TENSORD_SERVER_MODELS_PROGRAM_LOADER_H_
#define TENSORD_SERVER_MODELS_PROGRAM_LOADER_H_

#include <memory>
#include <optional>

#include "server/models/scan.h"
#include "server/models/triton_config.h"
#include "server/schedule/scheduler.h"

namespace tensord {

class Program;

// Its methods block, and are listed in the order of their use. The arguments outlive it.
class ProgramLoader {
 public:
  ProgramLoader(Scheduler& scheduler, const Caller& caller, const Path& root,
                const std::string& name, const FoundModel& found)
      : scheduler_(scheduler), caller_(caller), root_(root), name_(name), found_(found) {}

  // Reads its config.pbtxt, if it has one. Returns the versions that are to serve, rising.
  absl::StatusOr<std::vector<int64_t>> Configure();

  std::vector<std::string> ignored() const {
    return config_ ? config_->model.ignored : std::vector<std::string>();
  }
  // The file of a version, within --model-dir.
  std::string PathOf(int64_t version) const;

  // Reads, compiles and warms a version, with config.pbtxt as it is now. `footprint` gets all the
  // files that it depends on.
  absl::StatusOr<std::shared_ptr<const Program>> Load(int64_t version, Footprint& footprint);

 private:
  Path home() const { return found_.is_folder ? root_ / found_.entry : root_; }
  absl::Status ReadConfig();
  absl::Status ReadLabels(ModelConfig::Value& output);
  absl::Status WarmUp(const Program& program, Footprint& footprint);

  Scheduler& scheduler_;
  const Caller& caller_;
  const Path& root_;
  const std::string& name_;
  const FoundModel& found_;
  std::optional<TritonConfig> config_;
  Footprint config_footprint_;
  absl::Status config_status_;  // Of Load's last reading of the config.
};

}  // namespace tensord

#endif  // TENSORD_SERVER_MODELS_PROGRAM_LOADER_H_
