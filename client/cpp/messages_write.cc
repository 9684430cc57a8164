#include <cmath>

#include "client/cpp/check.h"
#include "client/cpp/messages.h"
#include "client/cpp/routing.h"
#include "client/cpp/transfer.h"
#include "google/protobuf/json/json.h"

namespace tensord::client {
namespace {

// What a double would round, or JSON could not hold, travels as a string.
void WriteValue(const Value& value, google::protobuf::Value& message) {
  const auto write_integer = [&](auto number) {
    const auto rounded = static_cast<double>(number);
    if (std::abs(rounded) < 0x1p53) return message.set_number_value(rounded);
    message.set_string_value(absl::StrCat(number));
  };
  if (const auto* flag = std::get_if<bool>(&value.data)) return message.set_bool_value(*flag);
  if (const auto* number = std::get_if<int64_t>(&value.data)) return write_integer(*number);
  if (const auto* number = std::get_if<uint64_t>(&value.data)) return write_integer(*number);
  if (const auto* text = std::get_if<std::string>(&value.data)) {
    return message.set_string_value(*text);
  }
  if (const auto* number = std::get_if<double>(&value.data)) {
    if (std::isfinite(*number)) return message.set_number_value(*number);
    if (std::isnan(*number)) return message.set_string_value("NaN");
    return message.set_string_value(*number > 0 ? "Infinity" : "-Infinity");
  }
  google::protobuf::ListValue& list = *message.mutable_list_value();
  for (const Value& item : std::get<Value::List>(value.data)) WriteValue(item, *list.add_values());
}

void WriteAttrs(const Attrs& attrs,
                google::protobuf::Map<std::string, google::protobuf::Value>& message) {
  for (const auto& [name, value] : attrs) WriteValue(value, message[name]);
}

void WriteNames(const std::vector<std::string>& names,
                google::protobuf::RepeatedPtrField<std::string>& message) {
  message.Add(names.begin(), names.end());
}

Status WriteInline(const Input& input, v1::Tensor& message) {
  Upload upload(Upload::kAllInline);
  return Within(Quote(input.name), WriteTensor(input.data, upload, message));
}

Status WriteNode(const Node& node, v1::Node& message) {
  message.set_op(node.op);
  WriteNames(node.inputs, *message.mutable_inputs());
  WriteNames(node.outputs, *message.mutable_outputs());
  WriteAttrs(node.attrs, *message.mutable_attrs());
  for (const Input& tensor : node.tensors) {
    TD_TRY(WriteInline(tensor, (*message.mutable_tensors())[tensor.name]));
  }
  for (const auto& [name, graph] : node.graphs) {
    if (graph == nullptr) return Invalid(node.op, ": the graph ", Quote(name), " is null");
    TD_TRY(WriteGraph(*graph, (*message.mutable_graphs())[name]));
  }
  return {};
}

}  // namespace

Status WriteTensor(const Input::Data& data, Upload& upload, v1::Tensor& message) {
  if (const auto* ref = std::get_if<Ref>(&data)) {
    if (ref->name.empty()) return Invalid("the name of a resident tensor cannot be empty");
    message.set_ref(ref->name);
    message.set_version(ref->version);
  } else if (const auto* literal = std::get_if<Literal>(&data)) {
    WriteValue(literal->values, *message.mutable_values());
    if (literal->dtype) message.set_dtype(DTypeName(*literal->dtype));
    message.mutable_shape()->Add(literal->shape.begin(), literal->shape.end());
  } else if (const auto* tensor = std::get_if<Tensor>(&data)) {
    return upload.Add(*tensor, message);
  } else if (const auto* source = std::get_if<std::shared_ptr<Source>>(&data)) {
    if (*source == nullptr) return Invalid("the source is null");
    return upload.Add(**source, message);
  }
  return {};
}

Status WriteGraph(const Graph& graph, v1::Graph& message) {
  for (const Parameter& input : graph.inputs) {
    v1::TensorInfo& info = *message.add_inputs();
    info.set_name(input.name);
    if (input.dtype) info.set_dtype(DTypeName(*input.dtype));
    info.mutable_shape()->Add(input.shape.begin(), input.shape.end());
    WriteNames(input.axis_names, *info.mutable_axis_names());
    info.set_any_rank(input.any_rank);
  }
  for (const Input& constant : graph.constants) {
    v1::Tensor& tensor = *message.add_constants();
    tensor.set_name(constant.name);
    TD_TRY(WriteInline(constant, tensor));
  }
  for (const Node& node : graph.nodes) TD_TRY(WriteNode(node, *message.add_nodes()));
  WriteNames(graph.outputs, *message.mutable_outputs());
  return {};
}

Status WriteRun(const RunRequest& request, Upload& upload, v1::RunRequest& message) {
  for (const std::string& name : request.store_as) {
    if (name.empty() || Lasts(name)) continue;
    return Invalid(Quote(name), " would not outlive this run, as it starts with \"tmp/\"");
  }
  message.set_op(request.op);
  for (const Node& node : request.nodes) TD_TRY(WriteNode(node, *message.add_nodes()));
  message.set_program(request.program);
  message.set_model_version(request.model_version);
  for (size_t i = 0; i < request.inputs.size(); ++i) {
    v1::Tensor& tensor = *message.add_inputs();
    tensor.set_name(request.inputs[i].name);
    Status status = WriteTensor(request.inputs[i].data, upload, tensor);
    if (status.ok()) continue;
    // A source's error is its caller's own, and goes back as it is.
    if (std::holds_alternative<std::shared_ptr<Source>>(request.inputs[i].data)) return status;
    return Within(absl::StrCat("inputs[", i, "]"), std::move(status));
  }
  WriteAttrs(request.attrs, *message.mutable_attrs());
  WriteNames(request.outputs, *message.mutable_outputs());
  WriteNames(request.store_as, *message.mutable_store_as());
  WriteNames(request.release, *message.mutable_release());
  message.set_durable(request.durable);
  message.set_idle_seconds(request.idle_seconds);
  message.set_device(request.device);
  message.set_id(request.id);
  message.set_encoding("data");
  if (request.explain != Explain::kNo) {
    message.set_explain(request.explain == Explain::kPlan ? "plan" : "run");
  }
  return {};
}

Result<std::string> GraphToJson(const Graph& graph) {
  v1::Graph message;
  TD_TRY(WriteGraph(graph, message));
  std::string json;
  TD_TRY(FromAbsl(google::protobuf::json::MessageToJsonString(message, &json)));
  return json;
}

}  // namespace tensord::client
