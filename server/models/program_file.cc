#include "server/models/program_file.h"

#include "absl/strings/match.h"
#include "formats/json.h"
#include "formats/onnx/import.h"
#include "formats/wire_program.h"
#include "server/models/program_build.h"
#include "server/models/scan.h"
#include "server/models/wait.h"

namespace tensord {
namespace {

absl::Status ReadRequest(const InputFile& file, std::string_view name, Allowance& memory,
                         v1::LoadProgramRequest& request) {
  TD_ASSIGN_OR_RETURN(const std::string text, file.ReadText(memory));
  TD_RETURN_IF_ERROR(memory.Add(ParsedJsonBytes(text)));
  // The two messages have no field's name in common.
  if (const absl::Status as_graph = ParseJson(text, *request.mutable_graph()); !as_graph.ok()) {
    const absl::Status as_request = ParseJson(text, request);
    if (!as_request.ok()) return absl::StrContains(text, "\"graph\"") ? as_request : as_graph;
  }
  if (!request.name().empty() && request.name() != name) {
    return Invalid("name is ", Quote(request.name()), ", but the model is called ", Quote(name),
                   " after its file; leave name out");
  }
  if (!request.onnx().empty() || !request.weights().empty() || request.durable()) {
    return Invalid("onnx, weights and durable are only for the LoadProgram call");
  }
  if (request.graph().nodes().empty()) return Invalid("it has no graph with nodes");
  return absl::OkStatus();
}

absl::Status ReadOnnx(const InputFile& input, const ProgramFile& file, const Caller& caller,
                      const PlanCache& plans, Footprint& footprint, ProgramSource& source) {
  // One at a time, since a model may have a file for each of thousands of tensors.
  std::optional<InputFile> external;
  std::string its_location;
  const auto open = [&](std::string_view location) -> absl::StatusOr<const InputFile*> {
    if (external && location == its_location) return &*external;
    TD_ASSIGN_OR_RETURN(InputFile next,
                        footprint.OpenWithin(file.home, file.path.parent_path(), location));
    its_location = location;
    return &external.emplace(std::move(next));
  };
  const auto go_on = [&] { return caller.cancellation.status(); };
  return onnx::Import({input, open, go_on}, plans.registry(), plans.options().max_nodes, source);
}

absl::StatusOr<ProgramSettings> SettingsOf(const Scheduler& scheduler, const ProgramFile& file,
                                           const v1::LoadProgramRequest& request) {
  std::string_view device = request.device();
  std::string_view precision = request.precision();
  int max_batch = request.max_batch();
  if (const TritonConfig* config = file.config) {
    if (!config->device.empty()) device = config->device;
    if (!config->precision.empty()) precision = config->precision;
    if (config->model.max_batch_size != 0) max_batch = config->model.max_batch_size;
  }
  TD_ASSIGN_OR_RETURN(ProgramSettings settings,
                      ReadSettings(scheduler, file.name, device, max_batch, precision));
  settings.model_version = file.model_version;
  settings.is_onnx = !request.has_graph();
  settings.config = file.model_config;
  return settings;
}

}  // namespace

absl::StatusOr<ProgramPtr> BuildFromFile(Scheduler& scheduler, const Caller& caller,
                                         const ProgramFile& file, Footprint& footprint) {
  TD_ASSIGN_OR_RETURN(const InputFile input, footprint.Open(file.path));
  TD_ASSIGN_OR_RETURN(Reservation room, Wait(scheduler.Reserve(caller, input.size())));
  // That was only the wait for its turn: the readers charge what they take.
  Allowance memory(std::move(room));
  memory.Take(SIZE_MAX);

  v1::LoadProgramRequest request;
  if (HasExtension(file.path, ".json")) {
    const absl::Status status = ReadRequest(input, file.name, memory, request);
    if (!status.ok()) return Final(scheduler, memory, status);
  }
  TD_ASSIGN_OR_RETURN(ProgramSettings settings, SettingsOf(scheduler, file, request));
  const auto read = [&](ProgramSource& source) -> absl::Status {
    const PlanCache& plans = scheduler.parts().plans;
    if (!request.has_graph()) return ReadOnnx(input, file, caller, plans, footprint, source);
    const size_t parsed = source.memory.bytes();
    TD_RETURN_IF_ERROR(ReadProgram(std::move(*request.mutable_graph()), plans.registry(),
                                   plans.options(), source));
    source.memory.Take(parsed);
    return absl::OkStatus();
  };
  return Wait(BuildProgram(scheduler, caller, std::move(settings), std::move(memory), read,
                           RefsNeeded::kAtRun));
}

}  // namespace tensord
