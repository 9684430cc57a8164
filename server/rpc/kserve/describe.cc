// The methods that tell of the server and its models, and those that say what it lacks.
#include "server/models/model_folder.h"
#include "server/rpc/kserve/methods.h"
#include "server/rpc/kserve/model.h"
#include "server/rpc/kserve/tensors.h"
#include "server/rpc/messages.h"
#include "server/rpc/regions.h"
#include "server/store/program_statistics.h"

namespace tensord::kserve {
namespace {

struct Asker {
  Service& service;
  const Scope& scope;
};

template <typename Request, typename Response>
Task<absl::Status> Answer(Service& service, Call& call,
                          absl::Status (*answer)(Asker, const Request&, Response&)) {
  Request request;
  TD_CO_RETURN_IF_ERROR((co_await ReceiveFirst(service, call, request)).status());
  Response response;
  TD_CO_RETURN_IF_ERROR(answer({service, call.caller().scope}, request, response));
  call.WriteLast(Serialize(response));
  co_return absl::OkStatus();
}

Task<absl::Status> Refuse(absl::Status status) { co_return status; }

template <typename Request>
absl::StatusOr<ProgramPtr> Find(Asker asker, const Request& request) {
  return FindModel(asker.service.programs, asker.scope, request.name(), request.version());
}

absl::Status ServerLive(Asker /*asker*/, const inference::ServerLiveRequest& /*request*/,
                        inference::ServerLiveResponse& response) {
  response.set_live(true);
  return absl::OkStatus();
}

absl::Status ServerReady(Asker asker, const inference::ServerReadyRequest& /*request*/,
                         inference::ServerReadyResponse& response) {
  const ModelFolder* folder = asker.service.models;
  response.set_ready(!asker.service.stopping && (folder == nullptr || folder->ready()));
  return absl::OkStatus();
}

absl::Status ServerMetadata(Asker asker, const inference::ServerMetadataRequest& /*request*/,
                            inference::ServerMetadataResponse& response) {
  response.set_name("tensord");
  response.set_version(asker.service.version);
  for (const char* name :
       {"classification", "model_configuration", "model_repository", "statistics"}) {
    response.add_extensions(name);
  }
  if (!asker.service.regions.folder().empty()) response.add_extensions("system_shared_memory");
  return absl::OkStatus();
}

absl::Status ModelReady(Asker asker, const inference::ModelReadyRequest& request,
                        inference::ModelReadyResponse& response) {
  TD_RETURN_IF_ERROR(ReadVersion(request.version()).status());
  response.set_ready(!asker.service.stopping && Find(asker, request).ok());
  return absl::OkStatus();
}

// An input or an output.
struct Port {
  std::string_view name;
  std::optional<DType> dtype;
  Shape shape;
  const ModelConfig::Value* config;
  bool has_default = false;
};

Port MakePort(const Model& model, const ValueSpec& spec, const ModelConfig::Value* config) {
  return {spec.name, config != nullptr ? config->dtype : spec.dtype,
          model.PublicShape(spec, config), config};
}

std::vector<Port> InputPorts(const Model& model) {
  std::vector<Port> ports;
  for (const int place : model.PublicInputs()) {
    const ProgramSource::Parameter& input = model.program().inputs()[place];
    const ModelConfig::Value* config = model.InputConfig(input.spec.name);
    ports.emplace_back(MakePort(model, input.spec, config)).has_default = input.has_default;
  }
  return ports;
}

std::vector<Port> OutputPorts(const Model& model) {
  std::vector<Port> ports;
  for (const int place : model.PublicOutputs()) {
    const ValueSpec& output = model.program().outputs()[place];
    ports.push_back(MakePort(model, output, model.OutputConfig(output.name)));
  }
  return ports;
}

std::string_view Platform(const Program& program) {
  const ModelConfig* config = program.config();
  if (config != nullptr && !config->platform.empty()) return config->platform;
  return program.is_onnx() ? "onnxruntime_onnx" : "tensord_graph";
}

void WriteMetadata(const Port& port, inference::ModelMetadataResponse::TensorMetadata& message) {
  message.set_name(port.name);
  if (port.dtype) message.set_datatype(DatatypeName(*port.dtype));
  message.mutable_shape()->Add(port.shape.begin(), port.shape.end());
}

absl::Status ModelMetadata(Asker asker, const inference::ModelMetadataRequest& request,
                           inference::ModelMetadataResponse& response) {
  TD_ASSIGN_OR_RETURN(const ProgramPtr program, Find(asker, request));
  response.set_name(program->name());
  response.set_platform(Platform(*program));
  for (const Programs::Entry& entry : asker.service.programs.List(asker.scope)) {
    const Program& other = *entry.program;
    if (other.name() != program->name()) continue;
    if (request.version().empty() || other.model_version() == program->model_version()) {
      response.add_versions(absl::StrCat(other.model_version()));
    }
  }
  const Model model(*program);
  for (const Port& port : InputPorts(model)) WriteMetadata(port, *response.add_inputs());
  for (const Port& port : OutputPorts(model)) WriteMetadata(port, *response.add_outputs());
  return absl::OkStatus();
}

template <typename Message>
void WriteConfig(const Model& model, const Port& port, Message& message) {
  message.set_name(port.name);
  if (port.dtype) message.set_data_type(ConfigType(*port.dtype));
  const bool batched = model.max_batch_size() > 0 && !port.shape.empty();
  message.mutable_dims()->Add(port.shape.begin() + (batched ? 1 : 0), port.shape.end());
  if (port.config == nullptr || !port.config->reshape) return;
  const Shape& reshape = *port.config->reshape;
  message.mutable_reshape()->mutable_shape()->Add(reshape.begin(), reshape.end());
}

absl::Status Configuration(Asker asker, const inference::ModelConfigRequest& request,
                           inference::ModelConfigResponse& response) {
  TD_ASSIGN_OR_RETURN(const ProgramPtr program, Find(asker, request));
  const Model model(*program);
  inference::ModelConfig& config = *response.mutable_config();
  config.set_name(program->name());
  config.set_platform(Platform(*program));
  if (const ModelConfig* file = program->config()) {
    config.set_backend(file->backend);
    for (const auto& [key, value] : file->parameters) {
      (*config.mutable_parameters())[key].set_string_value(value);
    }
  }
  config.set_max_batch_size(model.max_batch_size());
  if (model.max_batch_size() > 0 && program->max_batch() > 1) config.mutable_dynamic_batching();
  for (const Port& port : InputPorts(model)) {
    inference::ModelInput& input = *config.add_input();
    WriteConfig(model, port, input);
    input.set_optional(port.has_default);
    if (port.config == nullptr) continue;
    input.set_format(static_cast<inference::ModelInput::Format>(port.config->format));
  }
  for (const Port& port : OutputPorts(model)) {
    inference::ModelOutput& output = *config.add_output();
    WriteConfig(model, port, output);
    if (port.config != nullptr) output.set_label_filename(port.config->label_filename);
  }
  return absl::OkStatus();
}

void WriteSum(ProgramStatistics::Sum sum, inference::StatisticDuration& message) {
  message.set_count(sum.count);
  message.set_ns(absl::ToInt64Nanoseconds(sum.time));
}

void WriteStatistics(const Program& program, const Scope& scope,
                     inference::ModelStatistics& message) {
  const ProgramStatistics::Totals totals = program.statistics(scope.space).totals();
  message.set_name(program.name());
  message.set_version(absl::StrCat(program.model_version()));
  message.set_last_inference(absl::ToUnixMillis(totals.last_run));
  message.set_inference_count(totals.rows);
  message.set_execution_count(totals.executions);
  inference::InferStatistics& sums = *message.mutable_inference_stats();
  const uint64_t runs = totals.succeeded.count;
  WriteSum(totals.succeeded, *sums.mutable_success());
  WriteSum(totals.failed, *sums.mutable_fail());
  WriteSum({runs, totals.timing.queue}, *sums.mutable_queue());
  WriteSum({runs, totals.timing.transfer}, *sums.mutable_compute_input());
  WriteSum({runs, totals.timing.compute}, *sums.mutable_compute_infer());
  WriteSum({.count = runs}, *sums.mutable_compute_output());
  for (const auto& [rows, compute] : totals.compute_by_rows) {
    inference::InferBatchStatistics& batch = *message.add_batch_stats();
    batch.set_batch_size(rows);
    WriteSum(compute, *batch.mutable_compute_infer());
  }
}

absl::Status Statistics(Asker asker, const inference::ModelStatisticsRequest& request,
                        inference::ModelStatisticsResponse& response) {
  TD_ASSIGN_OR_RETURN(const int64_t version, ReadVersion(request.version()));
  if (!request.name().empty()) TD_RETURN_IF_ERROR(Find(asker, request).status());
  for (const Programs::Entry& entry : asker.service.programs.List(asker.scope)) {
    const Program& program = *entry.program;
    if (!request.name().empty() && program.name() != request.name()) continue;
    if (version != 0 && program.model_version() != version) continue;
    WriteStatistics(program, asker.scope, *response.add_model_stats());
  }
  return absl::OkStatus();
}

}  // namespace

Task<absl::Status> HandleServerLive(Service& service, Call& call) {
  return Answer(service, call, ServerLive);
}

Task<absl::Status> HandleServerReady(Service& service, Call& call) {
  return Answer(service, call, ServerReady);
}

Task<absl::Status> HandleServerMetadata(Service& service, Call& call) {
  return Answer(service, call, ServerMetadata);
}

Task<absl::Status> HandleModelReady(Service& service, Call& call) {
  return Answer(service, call, ModelReady);
}

Task<absl::Status> HandleModelMetadata(Service& service, Call& call) {
  return Answer(service, call, ModelMetadata);
}

Task<absl::Status> HandleModelConfig(Service& service, Call& call) {
  return Answer(service, call, Configuration);
}

Task<absl::Status> HandleModelStatistics(Service& service, Call& call) {
  return Answer(service, call, Statistics);
}

Task<absl::Status> HandleTraceSetting(Service& /*service*/, Call& /*call*/) {
  return Refuse(absl::UnimplementedError(
      "this server writes no Triton traces; ModelStatistics and /metrics have its timings"));
}

Task<absl::Status> HandleLogSettings(Service& /*service*/, Call& /*call*/) {
  return Refuse(absl::UnimplementedError(
      "this server's log is set at its start, by --log-level and --log-format"));
}

}  // namespace tensord::kserve
