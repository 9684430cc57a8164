#include "server/models/program_loader.h"

#include <algorithm>

#include "absl/strings/str_split.h"
#include "server/models/config_check.h"
#include "server/models/program_file.h"
#include "server/models/warm_up.h"
#include "server/telemetry/log.h"

namespace tensord {
namespace {

constexpr std::string_view kConfigName = "config.pbtxt";
// These files are read outside admission, so they must be small.
constexpr size_t kLargestConfig = size_t{256} << 10;
constexpr size_t kLargestLabels = size_t{4} << 20;

absl::StatusOr<std::string> ReadSmallText(absl::StatusOr<InputFile> file, size_t largest) {
  TD_RETURN_IF_ERROR(file.status());
  if (file->size() > largest) {
    return Invalid("it has ", FormatBytes(file->size()), ", but may have at most ",
                   FormatBytes(largest));
  }
  Allowance uncounted;
  return file->ReadText(uncounted);
}

}  // namespace

absl::StatusOr<std::vector<int64_t>> ProgramLoader::Configure() {
  TD_RETURN_IF_ERROR(found_.error);
  if (found_.is_folder && config_footprint_.Exists(home() / kConfigName)) {
    TD_RETURN_IF_ERROR(Within(kConfigName, ReadConfig()));
  }
  std::vector<int64_t> versions = found_.versions;
  if (!config_) return versions;
  if (!config_->specific_versions.empty()) return config_->specific_versions;
  if (const size_t latest = config_->latest_versions; latest != 0 && latest < versions.size()) {
    versions.erase(versions.begin(), versions.end() - static_cast<ptrdiff_t>(latest));
  }
  return versions;
}

absl::Status ProgramLoader::ReadConfig() {
  TD_ASSIGN_OR_RETURN(const std::string text,
                      ReadSmallText(config_footprint_.Open(home() / kConfigName), kLargestConfig));
  const bool has_gpu = !scheduler_.parts().placement.gpus().empty();
  TD_ASSIGN_OR_RETURN(config_, ParseTritonConfig(text, name_, has_gpu));
  for (auto& [output, has_dtype] : config_->outputs) {
    if (output.label_filename.empty()) continue;
    TD_RETURN_IF_ERROR(
        Within("label_filename " + Quote(output.label_filename), ReadLabels(output)));
  }
  return absl::OkStatus();
}

absl::Status ProgramLoader::ReadLabels(ModelConfig::Value& output) {
  TD_ASSIGN_OR_RETURN(
      const std::string text,
      ReadSmallText(config_footprint_.OpenWithin(home(), home(), output.label_filename),
                    kLargestLabels));
  output.labels = absl::StrSplit(text, '\n');
  if (output.labels.back().empty()) output.labels.pop_back();
  return absl::OkStatus();
}

std::string ProgramLoader::PathOf(int64_t version) const {
  if (!found_.is_folder) return found_.entry;
  const Path folder = Path(found_.entry) / absl::StrCat(version);
  std::error_code ignored;
  Path path = folder / "model.onnx";
  if (config_ && !config_->model_filename.empty()) {
    path = folder / config_->model_filename;
  } else if (!exists(root_ / path, ignored) && exists(root_ / folder / "model.json", ignored)) {
    path = folder / "model.json";
  }
  // Triton's way to keep a model together with its external data.
  return is_directory(root_ / path, ignored) ? path / "model.onnx" : path;
}

absl::StatusOr<ProgramPtr> ProgramLoader::Load(int64_t version, Footprint& footprint) {
  if (config_footprint_.Changed()) {
    config_.reset();
    config_footprint_ = {};
    config_status_ = Configure().status();
  }
  footprint = config_footprint_;
  TD_RETURN_IF_ERROR(config_status_);
  ProgramFile file{
      .path = root_ / PathOf(version), .home = home(), .name = name_, .model_version = version};
  std::shared_ptr<ModelConfig> checked;
  if (config_) {
    file.config = &*config_;
    file.model_config = checked = std::make_shared<ModelConfig>(config_->model);
  }
  TD_ASSIGN_OR_RETURN(ProgramPtr program, BuildFromFile(scheduler_, caller_, file, footprint));
  if (config_) {
    absl::StatusOr<ModelConfig> config = CheckConfig(*config_, *program);
    if (!config.ok()) return Within(kConfigName, config.status());
    *checked = *std::move(config);  // Nothing else has the program yet.
  }
  TD_RETURN_IF_ERROR(WarmUp(*program, footprint));
  return program;
}

absl::Status ProgramLoader::WarmUp(const Program& program, Footprint& footprint) {
  if (!config_ || config_->warmups.empty()) {
    const absl::Status trial = TrialRun(scheduler_, caller_, program);
    TD_RETURN_IF_ERROR(caller_.cancellation.status());
    if (!trial.ok()) {
      Log(LogLevel::kInfo, absl::StrCat("model ", Quote(name_), " will serve without a trial run: ",
                                        Printable(trial.message())));
    }
    return absl::OkStatus();
  }
  const auto open = [&](std::string_view name) {
    return footprint.OpenWithin(home(), home() / "warmup", name);
  };
  for (const WarmupRequest& request : config_->warmups) {
    TD_RETURN_IF_ERROR(Within(absl::StrCat(kConfigName, ": model_warmup ", Quote(request.name)),
                              RunWarmup(scheduler_, caller_, program, request, open)));
  }
  return absl::OkStatus();
}

}  // namespace tensord
