#include "server/models/config_check.h"

#include <algorithm>

#include "server/store/signature.h"

namespace tensord {
namespace {

constexpr int64_t kAny = ValueSpec::kAnySize;

absl::Status CheckBatchAxis(const ValueSpec& spec, int max_batch_size) {
  if (max_batch_size == 0 || spec.any_rank) return absl::OkStatus();
  if (!spec.shape.empty() && (spec.shape[0] == kAny || (spec.shape[0] == 1 && max_batch_size == 1)))
    return absl::OkStatus();
  return Invalid("the model has it as ", FormatSpec(spec), ", but with a max_batch_size of ",
                 max_batch_size, " its first axis must take any size; set max_batch_size to 0");
}

absl::StatusOr<ModelConfig::Value> CheckValue(const TritonConfig::Declared& declared,
                                              const ValueSpec& spec, int max_batch_size) {
  ModelConfig::Value value = declared.value;
  if (!declared.has_dtype && !spec.dtype) return Invalid("it needs a data_type");
  if (!declared.has_dtype) value.dtype = *spec.dtype;
  if (spec.dtype.value_or(value.dtype) != value.dtype) {
    return Invalid("its data_type is ", value.dtype, ", but the model has ", FormatSpec(spec));
  }
  TD_RETURN_IF_ERROR(CheckBatchAxis(spec, max_batch_size));
  if (spec.any_rank) return value;
  const Dims own = Dims(spec.shape).subspan(max_batch_size > 0 ? 1 : 0);
  if (!value.reshape) {
    if (value.dims.empty()) value.dims.assign(own.begin(), own.end());
    // Triton's shapes cannot be empty, so its configs give a scalar as [1].
    if (own.empty() && std::ranges::all_of(value.dims, [](int64_t size) { return size == 1; })) {
      if (value.dims.empty()) value.dims = {1};
      value.reshape = Shape();
    }
  }
  const Shape& given = value.reshape ? *value.reshape : value.dims;
  const auto agree = [](int64_t a, int64_t b) { return a == b || a == kAny || b == kAny; };
  if (std::ranges::equal(given, own, agree)) return value;
  return Invalid(value.reshape ? "its reshape is " : "its dims are ", FormatDims(given),
                 ", but the model has ", FormatSpec(spec),
                 max_batch_size > 0 ? "; with max_batch_size above 0, leave the first axis out"
                                    : "; with a max_batch_size of 0, give every axis");
}

absl::StatusOr<std::vector<ModelConfig::Value>> CheckValues(
    std::string_view what, const std::vector<TritonConfig::Declared>& listed,
    const std::vector<ValueSpec>& specs, int max_batch_size) {
  std::vector<ModelConfig::Value> values;
  for (const TritonConfig::Declared& declared : listed) {
    const std::string& name = declared.value.name;
    const std::string where = absl::StrCat(what, " ", Quote(name));
    const auto spec = std::ranges::find(specs, name, &ValueSpec::name);
    if (spec == specs.end()) {
      std::vector<std::string_view> names;
      names.reserve(specs.size());
      for (const ValueSpec& each : specs) names.push_back(each.name);
      return Invalid(where, ": the model has no such ", what, Suggest(name, names));
    }
    absl::StatusOr<ModelConfig::Value> value = CheckValue(declared, *spec, max_batch_size);
    if (!value.ok()) return Within(where, value.status());
    values.push_back(*std::move(value));
  }
  return values;
}

// A file that lists none stands for all, in the shapes that Triton's clients know.
std::vector<TritonConfig::Declared> ListedOrAll(std::vector<TritonConfig::Declared> listed,
                                                absl::Span<const ValueSpec> all) {
  const auto is_typed = [](const ValueSpec& spec) { return spec.dtype && !spec.any_rank; };
  if (!listed.empty() || !std::ranges::all_of(all, is_typed)) return listed;
  for (const ValueSpec& spec : all) listed.push_back({.value = {.name = spec.name}});
  return listed;
}

}  // namespace

absl::StatusOr<ModelConfig> CheckConfig(const TritonConfig& config, const Program& program) {
  ModelConfig checked = config.model;
  const int batch = checked.max_batch_size;
  std::vector<ValueSpec> inputs;
  std::vector<ValueSpec> required;
  for (const auto& [spec, input, has_default] : program.inputs()) {
    inputs.push_back(spec);
    if (has_default) continue;
    required.push_back(spec);
    TD_RETURN_IF_ERROR(Within("input " + Quote(spec.name), CheckBatchAxis(spec, batch)));
  }
  for (const ValueSpec& spec : program.outputs()) {
    if (!config.outputs.empty()) break;
    TD_RETURN_IF_ERROR(Within("output " + Quote(spec.name), CheckBatchAxis(spec, batch)));
  }
  TD_ASSIGN_OR_RETURN(checked.inputs,
                      CheckValues("input", ListedOrAll(config.inputs, required), inputs, batch));
  TD_ASSIGN_OR_RETURN(checked.outputs,
                      CheckValues("output", ListedOrAll(config.outputs, program.outputs()),
                                  program.outputs(), batch));
  return checked;
}

}  // namespace tensord
