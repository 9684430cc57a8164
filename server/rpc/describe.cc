// ListOps and GetServerInfo.
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "formats/wire_read.h"
#include "google/protobuf/json/json.h"
#include "kernels/runtime/execute.h"
#include "kernels/tensor/host_memory.h"
#include "server/rpc/messages.h"

namespace tensord {
namespace {

void WriteParameter(const Parameter& parameter, v1::OpInfo::Parameter& message) {
  message.set_name(parameter.name);
  message.set_doc(parameter.doc);
  message.set_required(parameter.required);
  if (!parameter.default_value) return;
  const Scalar& scalar = *parameter.default_value;
  google::protobuf::Value& value = *message.mutable_default_value();
  if (const auto* flag = std::get_if<bool>(&scalar)) value.set_bool_value(*flag);
  if (const auto* number = std::get_if<double>(&scalar)) value.set_number_value(*number);
  if (const auto* text = std::get_if<std::string_view>(&scalar)) value.set_string_value(*text);
}

// Of zeros, as only a setting's elements are read.
Tensor Retyped(Tensor tensor, DType dtype) {
  if (tensor.dtype == dtype) return tensor;
  tensor.dtype = dtype;
  tensor.buffer = AllocateHost(tensor.bytes()).value();
  if (tensor.size() != 0) std::memset(tensor.data(), 0, tensor.bytes());
  return tensor;
}

// Lowers the operator's example with each dtype as its first input's, and asks each back end for
// the kernels. So the list cannot differ from what a run would find.
absl::Status WriteKernels(const Service& service, v1::OpInfo& info) {
  Graph graph;
  InputMessages inputs;
  TD_RETURN_IF_ERROR(ReadGraph(*info.mutable_example(), graph, inputs));
  const PlanCache& plans = service.scheduler.parts().plans;
  TD_ASSIGN_OR_RETURN(const std::shared_ptr<const Plan> compiled,
                      Compile(graph, plans.registry(), {.evaluator = plans.options().evaluator}));
  const Plan& plan = *compiled;
  Values values = NewValues(plan);
  for (size_t i = 0; i < inputs.size(); ++i) {
    TD_ASSIGN_OR_RETURN(const TensorHeader header, ReadHeader(*inputs[i]));
    values[i].dtype =
        header.dtype.value_or(DefaultDType(plan.inputs[i].wanted_dtype, header.all_bool));
    values[i].shape = header.shape;
    TD_ASSIGN_OR_RETURN(values[i].buffer, AllocateHost(values[i].bytes()));
    TD_RETURN_IF_ERROR(ReadElements(*inputs[i], values[i]));
  }
  // The first input sets the dtype, and the others follow it if they have the same and may.
  const Values examples = values;
  std::vector<size_t> retyped;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const bool is_alike = values[i].dtype == values[0].dtype && !plan.inputs[i].wanted_dtype;
    if (i == 0 || is_alike) retyped.push_back(i);
  }
  for (const KernelTable* table : service.kernel_tables) {
    v1::OpInfo::Kernel& kernel = *info.add_kernels();
    kernel.set_device(table->device());
    for (const DType dtype : kAllDTypes) {
      for (const size_t i : retyped) values[i] = Retyped(examples[i], dtype);
      const absl::StatusOr<Binding> binding = Bind(plan, 0, values);
      if (binding.ok() && table->Check(*binding).ok()) kernel.add_dtypes(DTypeName(dtype));
    }
  }
  return absl::OkStatus();
}

absl::Status WriteOp(const Service& service, const Schema& schema, v1::OpInfo& info) {
  info.set_name(schema.name());
  info.set_doc(schema.doc());
  for (const Parameter& parameter : schema.parameters()) {
    WriteParameter(parameter, *info.add_parameters());
  }
  if (schema.variadic()) {
    for (const char* name : {"y0", "y1", "..."}) info.add_outputs(name);
  } else {
    for (const std::string_view name : schema.outputs()) info.add_outputs(name);
  }
  TD_RETURN_IF_ERROR(
      google::protobuf::json::JsonStringToMessage(schema.example(), info.mutable_example()));
  if (info.example().nodes().empty()) info.mutable_example()->set_op(schema.name());
  return WriteKernels(service, info);
}

// "cpu", "cuda", or "" for any.
absl::StatusOr<std::string_view> DeviceKind(std::string_view device) {
  if (device.empty() || absl::EqualsIgnoreCase(device, "auto")) return "";
  if (absl::EqualsIgnoreCase(device, "cpu")) return "cpu";
  if (absl::EqualsIgnoreCase(device.substr(0, device.find(':')), "cuda")) return "cuda";
  return Invalid("device is ", Quote(device), ", but must be cpu or cuda");
}

absl::Status ListOps(const Service& service, const v1::ListOpsRequest& request,
                     v1::ListOpsResponse& response) {
  const Registry& registry = service.scheduler.parts().plans.registry();
  std::vector<const Schema*> schemas = registry.All();
  if (!request.op().empty()) {
    schemas.resize(1);
    TD_ASSIGN_OR_RETURN(schemas[0], registry.Find(request.op()));
  }
  TD_ASSIGN_OR_RETURN(const std::string_view device, DeviceKind(request.device()));
  std::string_view dtype;
  if (!request.dtype().empty()) {
    TD_ASSIGN_OR_RETURN(const DType parsed, ReadDType(request.dtype()));
    dtype = DTypeName(parsed);
  }
  for (const Schema* schema : schemas) {
    v1::OpInfo info;
    TD_RETURN_IF_ERROR(WriteOp(service, *schema, info));
    google::protobuf::erase_if(*info.mutable_kernels(), [&](const v1::OpInfo::Kernel& kernel) {
      return (!device.empty() && kernel.device() != device) || kernel.dtypes().empty() ||
             (!dtype.empty() && std::ranges::count(kernel.dtypes(), dtype) == 0);
    });
    if (!info.kernels().empty()) *response.add_ops() = std::move(info);
  }
  return absl::OkStatus();
}

}  // namespace

Task<absl::Status> HandleListOps(Service& service, Call& call) {
  v1::ListOpsRequest request;
  TD_CO_RETURN_IF_ERROR((co_await ReceiveFirst(service, call, request)).status());
  co_await MoveTo(service.workers());
  v1::ListOpsResponse response;
  TD_CO_RETURN_IF_ERROR(ListOps(service, request, response));
  call.WriteLast(Serialize(response));
  co_return absl::OkStatus();
}

Task<absl::Status> HandleGetServerInfo(Service& service, Call& call) {
  v1::GetServerInfoRequest request;
  TD_CO_RETURN_IF_ERROR((co_await ReceiveFirst(service, call, request)).status());
  v1::GetServerInfoResponse response;
  response.set_version(service.version);
  response.set_instance(service.instance);
  response.mutable_limits()->insert(service.limits_by_flag.begin(), service.limits_by_flag.end());
  for (const Gauges::OfDevice& device : ReadGauges(service.scheduler.parts()).devices) {
    v1::GetServerInfoResponse::Device& message = *response.add_devices();
    message.set_name(device.name);
    message.set_description(device.description);
    message.set_memory_bytes(device.stats.memory_bytes);
    message.set_memory_used_bytes(device.stats.memory_used_bytes);
  }
  call.WriteLast(Serialize(response));
  co_return absl::OkStatus();
}

}  // namespace tensord
