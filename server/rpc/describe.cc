// ListOps and GetServerInfo.
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "formats/wire_read.h"
#include "google/protobuf/json/json.h"
#include "kernels/runtime/execute.h"
#include "kernels/tensor/element.h"
#include "kernels/tensor/host_memory.h"
#include "server/rpc/messages.h"
#include "server/rpc/regions.h"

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

absl::StatusOr<Tensor> Converted(const Tensor& x, DType dtype) {
  Tensor y{.dtype = dtype, .shape = x.shape};
  TD_ASSIGN_OR_RETURN(y.buffer, AllocateHost(y.bytes()));
  for (int64_t i = 0; i < x.size(); ++i) {
    const double value = VisitDType(x.dtype, [&]<typename T>(T element) {
      std::memcpy(&element, x.data() + i * sizeof(T), sizeof(T));
      return ConvertElement<double>(element);
    });
    VisitDType(dtype, [&]<typename T>(T) {
      const T element = ConvertElement<T>(value);
      std::memcpy(y.data() + i * sizeof(T), &element, sizeof(T));
    });
  }
  return y;
}

// An operator's example, ready to be lowered with other dtypes.
class Example {
 public:
  absl::Status Read(const PlanCache& plans, v1::RunRequest& request) {
    Graph graph;
    InputMessages inputs;
    TD_RETURN_IF_ERROR(ReadGraph(request, graph, inputs));
    TD_ASSIGN_OR_RETURN(plan_,
                        Compile(graph, plans.registry(),
                                {.optimize = false, .evaluator = plans.options().evaluator}));
    values_ = NewValues(*plan_);
    for (size_t i = 0; i < inputs.size(); ++i) {
      TD_ASSIGN_OR_RETURN(const TensorHeader header, ReadHeader(*inputs[i]));
      if (header.source == TensorHeader::Source::kAbsent) continue;
      Tensor& value = values_[i];
      value.dtype =
          header.dtype.value_or(DefaultDType(plan_->inputs[i].wanted_dtype, header.all_bool));
      value.shape = header.shape;
      TD_ASSIGN_OR_RETURN(value.buffer, AllocateHost(value.bytes()));
      TD_RETURN_IF_ERROR(ReadElements(*inputs[i], value));
      if (!plan_->inputs[i].wanted_dtype) data_.push_back(i);
    }
    // The condition of `where` says nothing of what it works on.
    const auto is_bool = [&](size_t i) { return values_[i].dtype == DType::kBool; };
    if (!std::ranges::all_of(data_, is_bool)) std::erase_if(data_, is_bool);
    return absl::OkStatus();
  }

  // Gives `dtype` to the first input that holds data, and to those like it unless only that one
  // may have it. An operator without such an input is lowered as it is.
  absl::StatusOr<Binding> Lower(DType dtype) const {
    absl::StatusOr<Binding> binding;
    for (const size_t count : {data_.size(), std::min<size_t>(data_.size(), 1)}) {
      Values values = values_;
      for (const size_t i : absl::MakeSpan(data_).first(count)) {
        if (values_[i].dtype != values_[data_[0]].dtype) continue;
        TD_ASSIGN_OR_RETURN(values[i], Converted(values_[i], dtype));
      }
      binding = Bind(*plan_, 0, values);
      if (binding.ok()) break;
    }
    return binding;
  }

  bool has_data() const { return !data_.empty(); }

 private:
  std::shared_ptr<const Plan> plan_;
  Values values_;
  std::vector<size_t> data_;  // The inputs that are neither indices nor settings.
};

// Lowers the operator's example for each dtype, and asks each back end for the kernels. So the list
// cannot differ from what a run would find.
absl::Status WriteKernels(const Service& service, const Schema& schema, v1::OpInfo& info) {
  const PlanCache& plans = service.scheduler.parts().plans;
  for (const KernelTable* table : service.kernel_tables) {
    info.add_kernels()->set_device(table->device());
  }
  v1::RunRequest request = info.example();
  Example example;
  TD_RETURN_IF_ERROR(example.Read(plans, request));
  // An operator that makes a tensor from nothing is listed by the dtypes that it can make.
  const auto choice = std::ranges::find(schema.parameters(), Kind::kDType, &Parameter::kind);
  const bool makes = !example.has_data() && choice != schema.parameters().end();
  for (const DType dtype : kAllDTypes) {
    if (makes) {
      (*request.mutable_attrs())[choice->name].set_string_value(DTypeName(dtype));
      TD_RETURN_IF_ERROR(example.Read(plans, request));
    }
    const absl::StatusOr<Binding> binding = example.Lower(dtype);
    for (int i = 0; binding.ok() && i < info.kernels_size(); ++i) {
      if (!service.kernel_tables[i]->Check(*binding).ok()) continue;
      info.mutable_kernels(i)->add_dtypes(DTypeName(dtype));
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
  return Within(schema.name(), WriteKernels(service, schema, info));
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
  response.set_shared_memory(service.regions.folder());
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
