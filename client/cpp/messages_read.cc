#include "absl/strings/str_replace.h"
#include "client/cpp/check.h"
#include "client/cpp/messages.h"
#include "google/protobuf/json/json.h"

namespace tensord::client {
namespace {

using google::protobuf::RepeatedPtrField;

std::vector<std::string> ReadNames(const RepeatedPtrField<std::string>& names) {
  return {names.begin(), names.end()};
}

Result<DType> ReadDType(const std::string& name) {
  if (const std::optional<DType> dtype = ParseDType(name)) return *dtype;
  return Invalid("there is no dtype ", Quote(name));
}

Result<Value> ReadValue(const google::protobuf::Value& message) {
  if (message.has_bool_value()) return Value(message.bool_value());
  if (message.has_number_value()) return Value(message.number_value());
  if (message.has_string_value()) return Value(message.string_value());
  if (!message.has_list_value()) {
    return Invalid("found ", message.has_struct_value() ? "an object" : "null",
                   ", but a number, a string or a list is needed");
  }
  Value::List items;
  for (const google::protobuf::Value& item : message.list_value().values()) {
    TD_ASSIGN_OR_RETURN(items.emplace_back(), ReadValue(item));
  }
  return Value(std::move(items));
}

Result<Attrs> ReadAttrs(const google::protobuf::Map<std::string, google::protobuf::Value>& map) {
  Attrs attrs;
  for (const auto& [name, message] : map) {
    Result<Value> value = ReadValue(message);
    if (!value.ok()) return Within(absl::StrCat("attrs[", Quote(name), "]"), value.status());
    attrs[name] = *std::move(value);
  }
  return attrs;
}

Result<Input::Data> ReadData(const v1::Tensor& message) {
  if (message.has_values() + !message.data().empty() + !message.ref().empty() > 1 ||
      message.chunked()) {
    return Invalid("it takes only one of values, data and ref, and cannot be chunked");
  }
  if (!message.ref().empty()) return Input::Data(Ref{message.ref(), message.version()});
  if (message.has_values() ||
      (message.dtype().empty() && !message.shape().empty() && message.data().empty())) {
    Literal literal{.shape = Shape(message.shape().begin(), message.shape().end())};
    if (message.has_values()) {
      TD_ASSIGN_OR_RETURN(literal.values, ReadValue(message.values()));
    }
    if (!message.dtype().empty()) {
      TD_ASSIGN_OR_RETURN(literal.dtype, ReadDType(message.dtype()));
    }
    return Input::Data(std::move(literal));
  }
  if (message.dtype().empty() && message.data().empty()) return Input::Data();
  TD_ASSIGN_OR_RETURN(TensorType type, ReadType(message.dtype(), message.shape()));
  const auto bytes = std::make_shared<const std::string>(message.data());
  return Input::Data(Tensor(std::move(type), std::as_bytes(std::span(*bytes)), bytes));
}

Result<Input> ReadInput(const std::string& name, const v1::Tensor& message) {
  Result<Input::Data> data = ReadData(message);
  if (!data.ok()) return Within(absl::StrCat("tensor ", Quote(name)), data.status());
  return Input(name, *std::move(data));
}

std::vector<Parameter> ReadParameters(const RepeatedPtrField<v1::TensorInfo>& messages) {
  std::vector<Parameter> parameters;
  for (const v1::TensorInfo& message : messages) {
    parameters.push_back({.name = message.name(),
                          .dtype = ParseDType(message.dtype()),
                          .shape = Shape(message.shape().begin(), message.shape().end()),
                          .axis_names = ReadNames(message.axis_names()),
                          .any_rank = message.any_rank(),
                          .has_default = message.has_default()});
  }
  return parameters;
}

Result<Graph> ReadGraph(const v1::Graph& message);

Result<Node> ReadNode(const v1::Node& message) {
  Node node{.op = message.op(),
            .inputs = ReadNames(message.inputs()),
            .outputs = ReadNames(message.outputs())};
  TD_ASSIGN_OR_RETURN(node.attrs, ReadAttrs(message.attrs()));
  for (const auto& [name, tensor] : message.tensors()) {
    TD_ASSIGN_OR_RETURN(node.tensors.emplace_back(), ReadInput(name, tensor));
  }
  for (const auto& [name, body] : message.graphs()) {
    TD_ASSIGN_OR_RETURN(Graph graph, ReadGraph(body));
    node.graphs[name] = std::make_shared<const Graph>(std::move(graph));
  }
  return node;
}

Result<std::vector<Node>> ReadNodes(const RepeatedPtrField<v1::Node>& messages) {
  std::vector<Node> nodes;
  for (const v1::Node& message : messages) {
    Result<Node> node = ReadNode(message);
    if (!node.ok()) return Within(absl::StrCat("nodes[", nodes.size(), "]"), node.status());
    nodes.push_back(*std::move(node));
  }
  return nodes;
}

Result<Graph> ReadGraph(const v1::Graph& message) {
  for (const v1::TensorInfo& input : message.inputs()) {
    if (input.dtype().empty()) continue;
    TD_TRY(Within(absl::StrCat("input ", Quote(input.name())), ReadDType(input.dtype()).status()));
  }
  Graph graph{.inputs = ReadParameters(message.inputs()), .outputs = ReadNames(message.outputs())};
  for (const v1::Tensor& constant : message.constants()) {
    TD_ASSIGN_OR_RETURN(graph.constants.emplace_back(), ReadInput(constant.name(), constant));
  }
  TD_ASSIGN_OR_RETURN(graph.nodes, ReadNodes(message.nodes()));
  return graph;
}

Explanation ReadExplanation(const v1::Explanation& message) {
  Explanation explanation{.peak_bytes = message.peak_bytes(),
                          .note = message.note(),
                          .text = ReadNames(message.text())};
  for (const v1::Explanation::Part& part : message.parts()) {
    explanation.parts.push_back({.device = part.device(),
                                 .within = part.within(),
                                 .runs = part.runs(),
                                 .num_steps = part.num_steps()});
    for (const v1::Explanation::Step& step : part.steps()) {
      explanation.parts.back().steps.push_back(
          {.kernel = step.kernel(),
           .detail = step.detail(),
           .origin = step.origin(),
           .fused = ReadNames(step.fused()),
           .outputs = ReadParameters(step.outputs()),
           .time_us = step.has_time_us() ? std::optional(step.time_us()) : std::nullopt});
    }
  }
  return explanation;
}

}  // namespace

Code ReadCode(int number) {
  const bool known = number >= 0 && number <= static_cast<int>(Code::kUnauthenticated);
  return known ? static_cast<Code>(number) : Code::kUnknown;
}

Status ReadError(const v1::Error& message) {
  return {message.code() == 0 ? Code::kUnknown : ReadCode(message.code()), message.message(),
          message.reason(), message.subject()};
}

Result<TensorType> ReadType(const std::string& dtype,
                            const google::protobuf::RepeatedField<int64_t>& shape) {
  TensorType type{.shape = Shape(shape.begin(), shape.end())};
  TD_ASSIGN_OR_RETURN(type.dtype, ReadDType(dtype));
  TD_TRY(ByteSize(type).status());
  return type;
}

Result<TensorInfo> ReadTensorInfo(const v1::TensorInfo& message) {
  Result<TensorType> type = ReadType(message.dtype(), message.shape());
  if (!type.ok()) return BadReply(type.status().message);
  return TensorInfo{.name = message.name(),
                    .type = *std::move(type),
                    .device = message.device(),
                    .version = message.version(),
                    .size_bytes = message.size_bytes(),
                    .idle_seconds = message.idle_seconds(),
                    .durable = message.durable()};
}

RunResult ReadRunResult(const v1::RunResponse& message) {
  const v1::Timing& timing = message.timing();
  return {.device = message.device(),
          .timing = {timing.queue_us(), timing.compute_us(), timing.transfer_us(),
                     timing.joined_runs()},
          .explanation = ReadExplanation(message.explanation())};
}

ProgramInfo ReadProgram(const v1::ProgramInfo& message) {
  return {.name = message.name(),
          .inputs = ReadParameters(message.inputs()),
          .outputs = ReadParameters(message.outputs()),
          .version = message.version(),
          .model_version = message.model_version(),
          .size_bytes = message.size_bytes(),
          .device = message.device(),
          .max_batch = message.max_batch(),
          .precision = message.precision()};
}

ModelStatus ReadModel(const v1::ModelStatus& message) {
  return {.name = message.name(),
          .model_version = message.model_version(),
          .path = message.path(),
          .kind = message.kind(),
          .state = message.state(),
          .error = message.has_error() ? ReadError(message.error()) : Status(),
          .ignored = ReadNames(message.ignored())};
}

Result<OpInfo> ReadOp(const v1::OpInfo& message) {
  OpInfo op{.name = message.name(), .doc = message.doc(), .outputs = ReadNames(message.outputs())};
  for (const v1::OpInfo::Parameter& parameter : message.parameters()) {
    op.parameters.push_back(
        {.name = parameter.name(), .doc = parameter.doc(), .required = parameter.required()});
    if (!parameter.has_default_value()) continue;
    TD_ASSIGN_OR_RETURN(op.parameters.back().default_value, ReadValue(parameter.default_value()));
  }
  for (const v1::OpInfo::Kernel& kernel : message.kernels()) {
    op.kernels[kernel.device()] = ReadNames(kernel.dtypes());
  }
  const v1::RunRequest& example = message.example();
  op.example.op = example.op();
  op.example.outputs = ReadNames(example.outputs());
  TD_ASSIGN_OR_RETURN(op.example.nodes, ReadNodes(example.nodes()));
  TD_ASSIGN_OR_RETURN(op.example.attrs, ReadAttrs(example.attrs()));
  for (const v1::Tensor& input : example.inputs()) {
    TD_ASSIGN_OR_RETURN(op.example.inputs.emplace_back(), ReadInput(input.name(), input));
  }
  return op;
}

ServerInfo ReadServerInfo(const v1::GetServerInfoResponse& message) {
  ServerInfo info{.version = message.version(), .instance = message.instance()};
  for (const v1::GetServerInfoResponse::Device& device : message.devices()) {
    info.devices.push_back(
        {device.name(), device.description(), device.memory_bytes(), device.memory_used_bytes()});
  }
  for (const auto& [flag, limit] : message.limits()) info.limits[flag] = limit;
  info.shared_memory = message.shared_memory();
  return info;
}

std::string WithPublicNames(std::string_view text) {
  return absl::StrReplaceAll(text, {{"tensord.client.v1.", "tensord.v1."}});
}

Result<Graph> GraphFromJson(std::string_view json) {
  v1::Graph message;
  const absl::Status status = google::protobuf::json::JsonStringToMessage(json, &message);
  if (!status.ok()) return Invalid(WithPublicNames(status.message()));
  return ReadGraph(message);
}

}  // namespace tensord::client
