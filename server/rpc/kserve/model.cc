#include "server/rpc/kserve/model.h"

#include <algorithm>

#include "absl/strings/numbers.h"

namespace tensord::kserve {
namespace {

constexpr int64_t kAnySize = ValueSpec::kAnySize;

bool MayBeBatch(const ValueSpec& spec) {
  return spec.any_rank || (!spec.shape.empty() && spec.shape[0] == kAnySize);
}

int MaxBatchSize(const Program& program) {
  if (program.config() != nullptr) return program.config()->max_batch_size;
  const auto fits = [](const ProgramSource::Parameter& input) {
    return input.has_default || MayBeBatch(input.spec);
  };
  const bool has_axis = program.max_batch() > 0 && std::ranges::all_of(program.inputs(), fits) &&
                        std::ranges::all_of(program.outputs(), MayBeBatch);
  return has_axis ? program.max_batch() : 0;
}

const ModelConfig::Value* Named(const std::vector<ModelConfig::Value>& values,
                                std::string_view name) {
  const auto it = std::ranges::find(values, name, &ModelConfig::Value::name);
  return it == values.end() ? nullptr : &*it;
}

}  // namespace

absl::StatusOr<int64_t> ReadVersion(std::string_view version) {
  int64_t number = 0;
  if (version.empty() || (absl::SimpleAtoi(version, &number) && number > 0)) return number;
  return Invalid("the version is ", Quote(version),
                 ", but must be a whole number above 0, or empty for the highest");
}

absl::StatusOr<ProgramPtr> FindModel(const Programs& programs, const Scope& scope,
                                     std::string_view name, std::string_view version) {
  TD_ASSIGN_OR_RETURN(const int64_t number, ReadVersion(version));
  return programs.Find(scope, name, number);
}

Model::Model(const Program& program) : program_(program), max_batch_size_(MaxBatchSize(program)) {}

Model::Places Model::PublicInputs() const {
  Places places;
  if (const ModelConfig* config = program_.config()) {
    for (const ModelConfig::Value& input : config->inputs) {
      places.push_back(*program_.FindInput(input.name));
    }
  }
  for (int i = 0; i < std::ssize(program_.inputs()); ++i) {
    // One with a default is a weight, which a client such as perf_analyzer must not fill at random.
    const ProgramSource::Parameter& input = program_.inputs()[i];
    if (!input.has_default && InputConfig(input.spec.name) == nullptr) places.push_back(i);
  }
  return places;
}

Model::Places Model::PublicOutputs() const {
  const std::vector<ValueSpec>& all = program_.outputs();
  Places places;
  if (const ModelConfig* config = program_.config()) {
    for (const ModelConfig::Value& output : config->outputs) {
      const auto it = std::ranges::find(all, output.name, &ValueSpec::name);
      places.push_back(static_cast<int>(it - all.begin()));
    }
  }
  if (!places.empty()) return places;
  for (int i = 0; i < std::ssize(all); ++i) places.push_back(i);
  return places;
}

const ModelConfig::Value* Model::InputConfig(std::string_view name) const {
  return program_.config() == nullptr ? nullptr : Named(program_.config()->inputs, name);
}

const ModelConfig::Value* Model::OutputConfig(std::string_view name) const {
  return program_.config() == nullptr ? nullptr : Named(program_.config()->outputs, name);
}

Shape Model::WithBatch(Dims dims) const {
  Shape shape(dims.begin(), dims.end());
  if (max_batch_size_ > 0) shape.insert(shape.begin(), kAnySize);
  return shape;
}

Shape Model::PublicShape(const ValueSpec& spec, const ModelConfig::Value* config) const {
  if (config != nullptr) return WithBatch(config->dims);
  return spec.any_rank ? WithBatch({kAnySize}) : spec.shape;
}

absl::StatusOr<Shape> Model::InputShape(std::string_view name, Dims sent) const {
  const ModelConfig::Value* config = InputConfig(name);
  if (config == nullptr) return Shape(sent.begin(), sent.end());
  const Shape expected = WithBatch(config->dims);
  auto shape = Recast(sent, expected, config->reshape ? WithBatch(*config->reshape) : expected);
  if (shape) return *std::move(shape);
  return Invalid("shape is ", FormatDims(sent), ", but the model takes ", FormatDims(expected));
}

absl::StatusOr<Shape> Model::OutputShape(std::string_view name, Dims computed) const {
  const ModelConfig::Value* config = OutputConfig(name);
  if (config == nullptr || !config->reshape) return Shape(computed.begin(), computed.end());
  const Shape expected = WithBatch(*config->reshape);
  if (auto shape = Recast(computed, expected, WithBatch(config->dims))) return *std::move(shape);
  return absl::FailedPreconditionError(
      absl::StrCat("output ", Quote(name), " came out as ", FormatDims(computed),
                   ", but the reshape in the model's config.pbtxt expects ", FormatDims(expected)));
}

}  // namespace tensord::kserve
