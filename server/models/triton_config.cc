#include "server/models/triton_config.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_split.h"
#include "formats/input_file.h"
#include "google/protobuf/io/tokenizer.h"
#include "google/protobuf/text_format.h"
#include "kernels/tensor/error.h"
#include "tensord/triton/v1/config.pb.h"

namespace tensord {
namespace {

namespace pb = triton::v1;
using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using Settings = std::set<std::string>;

template <typename... Parts>
absl::Status Unsupported(const Parts&... parts) {
  return MakeError(absl::StatusCode::kUnimplemented, "UNSUPPORTED_MODEL", "",
                   absl::StrCat(parts...));
}

// How a setting within a message of the type `wanted` begins: "instance_group.". Nothing if that
// type lies only within settings that are ignored as a whole.
std::optional<std::string> PrefixOf(std::string_view wanted, const Descriptor& from) {
  if (&from == pb::Unread::descriptor()) return std::nullopt;
  if (from.full_name() == wanted) return "";
  for (int i = 0; i < from.field_count(); ++i) {
    const FieldDescriptor& field = *from.field(i);
    if (field.message_type() == nullptr) continue;
    if (const std::optional<std::string> rest = PrefixOf(wanted, *field.message_type())) {
      return absl::StrCat(field.name(), ".", *rest);
    }
  }
  return std::nullopt;
}

class Complaints final : public google::protobuf::io::ErrorCollector {
 public:
  explicit Complaints(Settings& ignored) : ignored_(ignored) {}

  void RecordError(int line, int column, std::string_view message) override {
    status_.Update(Invalid("line ", line + 1, ", column ", column + 1, ": ", Printable(message)));
  }

  // The parser tells of an unknown field only in words, with its message's type and its own name
  // in quotes.
  void RecordWarning(int /*line*/, int /*column*/, std::string_view message) override {
    const std::vector<std::string_view> parts = absl::StrSplit(message, '"');
    if (parts.size() != 5) {
      ignored_.insert(Printable(message));
    } else if (const auto prefix = PrefixOf(parts[1], *pb::Config::descriptor())) {
      ignored_.insert(*prefix + Printable(parts[3]));
    }
  }

  const absl::Status& status() const { return status_; }

 private:
  Settings& ignored_;
  absl::Status status_;
};

void ListUnread(const Message& message, const std::string& prefix, Settings& ignored) {
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    if (field->message_type() == nullptr) continue;
    const std::string path = absl::StrCat(prefix, field->name());
    if (field->message_type() == pb::Unread::descriptor()) {
      ignored.insert(path);
    } else if (!field->is_repeated()) {
      ListUnread(reflection.GetMessage(message, field), path + ".", ignored);
    } else {
      for (int i = 0; i < reflection.FieldSize(message, field); ++i) {
        ListUnread(reflection.GetRepeatedMessage(message, field, i), path + ".", ignored);
      }
    }
  }
}

absl::Status CheckSupported(const pb::Config& config) {
  if (config.has_ensemble_scheduling() || config.platform() == "ensemble") {
    return Unsupported("this server runs no ensembles; write the steps as one graph or model");
  }
  if (!config.backend().empty() && config.backend() != "onnxruntime") {
    return Unsupported("backend is ", Quote(config.backend()),
                       ", but this server stands in only for \"onnxruntime\"; export to ONNX");
  }
  if (!config.platform().empty() && config.platform() != "onnxruntime_onnx") {
    return Unsupported("platform is ", Quote(config.platform()),
                       ", but this server stands in only for \"onnxruntime_onnx\"; export to ONNX");
  }
  const auto any = [](const auto& list, auto is_set) { return std::ranges::any_of(list, is_set); };
  const std::pair<bool, std::string_view> settings[] = {
      {config.has_sequence_batching(), "sequence_batching"},
      {!config.batch_input().empty(), "batch_input"},
      {!config.batch_output().empty(), "batch_output"},
      {config.model_transaction_policy().decoupled(), "model_transaction_policy.decoupled"},
      {any(config.input(), &pb::Input::allow_ragged_batch), "input.allow_ragged_batch"},
      {any(config.input(), &pb::Input::is_shape_tensor), "input.is_shape_tensor"},
      {any(config.output(), &pb::Output::is_shape_tensor), "output.is_shape_tensor"}};
  for (const auto& [is_set, setting] : settings) {
    if (is_set) return Unsupported("this server lacks ", setting, ", which changes the answers");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::optional<DType>> ReadDataType(pb::DataType type) {
  if (type == pb::TYPE_INVALID) return std::nullopt;
  if (type > 0 && type <= std::ssize(kAllDTypes)) return kAllDTypes[type - 1];
  return Unsupported("this server lacks its data_type, ", pb::DataType_Name(type));
}

absl::StatusOr<Shape> ReadDims(const google::protobuf::RepeatedField<int64_t>& sizes) {
  Shape dims(sizes.begin(), sizes.end());
  Shape least = dims;
  std::ranges::replace(least, -1, 1);
  TD_RETURN_IF_ERROR(CheckedByteSize(DType::kFloat64, least).status());
  return dims;
}

template <typename InputOrOutput>
absl::Status AddDeclared(const InputOrOutput& message, std::vector<TritonConfig::Declared>& list) {
  if (message.name().empty()) return Invalid("it has no name");
  const auto same = [&](const auto& other) { return other.value.name == message.name(); };
  if (std::ranges::any_of(list, same)) return Invalid("it is listed twice");
  auto& [value, has_dtype] = list.emplace_back();
  value.name = message.name();
  TD_ASSIGN_OR_RETURN(const std::optional<DType> dtype, ReadDataType(message.data_type()));
  has_dtype = dtype.has_value();
  value.dtype = dtype.value_or(DType::kFloat32);
  TD_ASSIGN_OR_RETURN(value.dims, ReadDims(message.dims()));
  if (!message.has_reshape()) return absl::OkStatus();
  TD_ASSIGN_OR_RETURN(const Shape reshape, ReadDims(message.reshape().shape()));
  value.reshape = reshape;
  // With the -1s left in, the products differ at most in their signs.
  if (std::abs(NumElements(reshape)) == std::abs(NumElements(value.dims)) &&
      std::ranges::count(reshape, -1) == std::ranges::count(value.dims, -1)) {
    return absl::OkStatus();
  }
  return Invalid("its dims are ", FormatDims(value.dims), " and its reshape ", FormatDims(reshape),
                 ", but they must have as many elements, and as many sizes of -1");
}

absl::Status ReadVersionPolicy(const pb::VersionPolicy& policy, TritonConfig& config) {
  config.latest_versions = policy.latest().num_versions();
  const auto& versions = policy.specific().versions();
  const std::set<int64_t> distinct(versions.begin(), versions.end());
  config.specific_versions.assign(distinct.begin(), distinct.end());
  if ((policy.has_latest() && config.latest_versions == 0) ||
      (policy.has_specific() && (distinct.empty() || *distinct.begin() < 1))) {
    return Invalid("version_policy must choose at least one version, and versions begin at 1");
  }
  return absl::OkStatus();
}

std::string ChooseDevice(const pb::Config& config, bool has_gpu, Settings& ignored) {
  std::set<int> kinds;
  std::set<int> gpus;
  bool all_name_gpus = true;
  for (const pb::InstanceGroup& group : config.instance_group()) {
    kinds.insert(group.kind());
    gpus.insert(group.gpus().begin(), group.gpus().end());
    all_name_gpus = all_name_gpus && !group.gpus().empty();
  }
  const bool on_gpus = has_gpu && kinds == std::set<int>{pb::InstanceGroup::KIND_GPU};
  if (on_gpus && all_name_gpus && gpus.size() == 1) return absl::StrCat("cuda:", *gpus.begin());
  if (!gpus.empty()) ignored.insert("instance_group.gpus");
  if (on_gpus) return "cuda";
  if (!has_gpu && kinds.contains(pb::InstanceGroup::KIND_GPU)) {
    ignored.insert("instance_group.kind");
  }
  return kinds == std::set<int>{pb::InstanceGroup::KIND_CPU} ? "cpu" : "";
}

absl::Status AddWarmup(const pb::Warmup& message, TritonConfig& config) {
  WarmupRequest& request =
      config.warmups.emplace_back(WarmupRequest{.name = message.name(),
                                                .batch_size = std::max(message.batch_size(), 1U),
                                                .count = std::max(message.count(), 1U)});
  if (request.batch_size > std::max(config.model.max_batch_size, 1)) {
    return Invalid("its batch_size is ", request.batch_size, ", but max_batch_size is ",
                   config.model.max_batch_size);
  }
  for (const pb::Warmup::NamedSample& sample : message.inputs()) {
    WarmupRequest::Input& input =
        request.inputs.emplace_back(WarmupRequest::Input{.name = sample.key(),
                                                         .zeros = sample.value().zero_data(),
                                                         .file = sample.value().input_data_file()});
    TD_ASSIGN_OR_RETURN(input.dtype, ReadDataType(sample.value().data_type()));
    TD_ASSIGN_OR_RETURN(input.dims, ReadDims(sample.value().dims()));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<TritonConfig> ParseTritonConfig(std::string_view text, std::string_view name,
                                               bool has_gpu) {
  constexpr int kMaxDepth = 32;
  constexpr size_t kMostIgnored = 100;
  Settings ignored;
  Complaints complaints(ignored);
  google::protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&complaints);
  parser.AllowUnknownField(true);
  parser.SetRecursionLimit(kMaxDepth);
  pb::Config message;
  const bool parsed = parser.ParseFromString(text, &message);
  TD_RETURN_IF_ERROR(complaints.status());
  if (!parsed) return Invalid("it is not in protobuf's text format");
  TD_RETURN_IF_ERROR(CheckSupported(message));
  if (!message.name().empty() && message.name() != name) {
    return Invalid("name is ", Quote(message.name()), ", but the model's folder is ", Quote(name));
  }
  if (message.max_batch_size() < 0) {
    return Invalid("max_batch_size is ", message.max_batch_size(), ", but must be 0 or more");
  }
  if (message.default_model_filename().find_first_of(std::string_view("/\0", 2)) !=
          std::string::npos ||
      message.default_model_filename() == ".." || !IsUtf8(message.default_model_filename())) {
    return Invalid("default_model_filename is ", Quote(message.default_model_filename()),
                   ", but must be a name within a version's folder");
  }

  TritonConfig config{.model = {.platform = message.platform(),
                                .backend = message.backend(),
                                .max_batch_size = message.max_batch_size()},
                      .model_filename = message.default_model_filename(),
                      .device = ChooseDevice(message, has_gpu, ignored)};
  for (const pb::Input& input : message.input()) {
    TD_RETURN_IF_ERROR(Within("input " + Quote(input.name()), AddDeclared(input, config.inputs)));
    if (!pb::Input::Format_IsValid(input.format())) {
      return Invalid("input ", Quote(input.name()), ": there is no format ", input.format());
    }
    config.inputs.back().value.format = static_cast<ModelConfig::Format>(input.format());
  }
  for (const pb::Output& output : message.output()) {
    TD_RETURN_IF_ERROR(
        Within("output " + Quote(output.name()), AddDeclared(output, config.outputs)));
    if (!IsUtf8(output.label_filename())) return Invalid("a label_filename is not UTF-8");
    config.outputs.back().value.label_filename = output.label_filename();
  }
  config.model.takes_timeouts =
      message.dynamic_batching().default_queue_policy().allow_timeout_override();
  TD_RETURN_IF_ERROR(ReadVersionPolicy(message.version_policy(), config));
  for (const pb::Warmup& warmup : message.model_warmup()) {
    TD_RETURN_IF_ERROR(Within("model_warmup " + Quote(warmup.name()), AddWarmup(warmup, config)));
  }
  for (const pb::Parameter& parameter : message.parameters()) {
    const std::string& value = parameter.value().string_value();
    // A reply with any other string is one that no client can parse.
    if (IsUtf8(parameter.key()) && IsUtf8(value)) config.model.parameters[parameter.key()] = value;
    if (parameter.key() == "precision") {
      config.precision = value;
    } else {
      ignored.insert("parameters." + Printable(parameter.key()));
    }
  }
  if (message.has_dynamic_batching() && message.max_batch_size() <= 1 &&
      !config.model.takes_timeouts) {
    ignored.insert("dynamic_batching");
  }
  ListUnread(message, "", ignored);
  config.model.ignored.assign(ignored.begin(), ignored.end());
  if (ignored.size() > kMostIgnored) {
    config.model.ignored.resize(kMostIgnored);
    config.model.ignored.push_back(absl::StrCat("and ", ignored.size() - kMostIgnored, " more"));
  }
  return config;
}

}  // namespace tensord
