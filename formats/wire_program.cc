#include "formats/wire_program.h"

#include "absl/container/flat_hash_map.h"
#include "formats/wire_read.h"
#include "kernels/runtime/plan.h"

namespace tensord {
namespace {

using Source = TensorHeader::Source;

// An input that declares nothing but its name takes anything.
absl::StatusOr<ValueSpec> ReadSpec(const v1::TensorInfo& message) {
  ValueSpec spec{
      .name = message.name(),
      .any_rank = message.any_rank() || (message.dtype().empty() && message.shape().empty()),
      .shape = Shape(message.shape().begin(), message.shape().end()),
      .axis_names = {message.axis_names().begin(), message.axis_names().end()}};
  if (spec.name.empty()) return Invalid("it has no name");
  if (!message.dtype().empty()) {
    TD_ASSIGN_OR_RETURN(spec.dtype, ReadDType(message.dtype()));
  }
  if (message.any_rank() && !spec.shape.empty()) return Invalid("it has a shape, and any_rank too");
  if (!spec.axis_names.empty() && spec.axis_names.size() != spec.shape.size()) {
    return Invalid("it has ", spec.axis_names.size(), " axis_names, but ", spec.shape.size(),
                   " axes; \"\" leaves one without a name");
  }
  Shape least = spec.shape;
  std::ranges::replace(least, ValueSpec::kAnySize, 1);
  TD_RETURN_IF_ERROR(CheckedByteSize(spec.dtype.value_or(DType::kUInt8), least).status());
  return spec;
}

class ProgramReader {
 public:
  ProgramReader(v1::Graph& message, ProgramSource& source)
      : message_(message), source_(source), graph_(source.graph) {}

  absl::Status ReadStructure() {
    absl::flat_hash_map<std::string_view, int> defaults;
    for (v1::Tensor& constant : *message_.mutable_constants()) {
      if (constant.name().empty()) return Invalid("constants[", tensors_.size(), "] has no name");
      defaults[constant.name()] = static_cast<int>(tensors_.size());
      graph_.inputs.push_back({.name = constant.name()});
      tensors_.push_back(&constant);
    }
    for (int i = 0; i < message_.inputs_size(); ++i) {
      absl::StatusOr<ValueSpec> spec = ReadSpec(message_.inputs(i));
      if (!spec.ok()) return Within(absl::StrCat("inputs[", i, "]"), spec.status());
      const auto constant = defaults.extract(spec->name);
      const int input = constant ? constant.mapped() : static_cast<int>(tensors_.size());
      source_.parameters.push_back({*std::move(spec), input, !constant.empty()});
      if (constant) continue;
      graph_.inputs.push_back({.name = message_.inputs(i).name()});
      tensors_.push_back(nullptr);
    }
    graph_.num_listed_inputs = static_cast<int>(tensors_.size());
    TD_RETURN_IF_ERROR(ReadNodes(*message_.mutable_nodes(), graph_, tensors_));
    graph_.inputs.resize(tensors_.size());
    graph_.outputs.assign(message_.outputs().begin(), message_.outputs().end());
    if (graph_.outputs.empty() && !graph_.nodes.empty() && graph_.nodes.back().outputs.empty()) {
      return Invalid("a program's outputs need names: give them in outputs, or in its last node");
    }
    return absl::OkStatus();
  }

  absl::Status ReadTensors(const Registry& registry, const PlanOptions& options) {
    std::vector<std::optional<DType>> declared(tensors_.size());
    for (const auto& parameter : source_.parameters)
      declared[parameter.input] = parameter.spec.dtype;
    // Values without a dtype take their first reader's, which a plan without constants knows.
    std::shared_ptr<const Plan> readers;
    const auto untyped = [](const v1::Tensor* tensor) {
      return tensor != nullptr && tensor->dtype().empty() && tensor->ref().empty();
    };
    if (std::ranges::any_of(tensors_, untyped)) {
      TD_ASSIGN_OR_RETURN(readers, Compile(graph_, registry, options));
    }
    for (int i = 0; i < std::ssize(tensors_); ++i) {
      if (tensors_[i] == nullptr) continue;
      if (!declared[i] && readers != nullptr) declared[i] = readers->inputs[i].wanted_dtype;
      const absl::Status status = ReadTensor(i, declared[i]);
      if (status.ok()) continue;
      return Within(i < graph_.num_listed_inputs ? "constant " + Quote(tensors_[i]->name())
                                                 : DescribeNodeTensor(graph_.nodes, i),
                    status);
    }
    return absl::OkStatus();
  }

 private:
  absl::Status ReadTensor(int input, std::optional<DType> wanted) {
    v1::Tensor& message = *tensors_[input];
    TD_ASSIGN_OR_RETURN(TensorHeader header, ReadHeader(message));
    if (message.chunked()) {
      return Invalid("chunked is set, but LoadProgram has no chunks; put it, and give it as a ref");
    }
    if (header.source == Source::kAbsent) return Invalid("it is empty");
    if (header.source == Source::kRef) {
      source_.refs.push_back({.input = input, .header = std::move(header)});
      return absl::OkStatus();
    }
    const DType dtype = header.dtype.value_or(DefaultDType(wanted, header.all_bool));
    TD_ASSIGN_OR_RETURN(graph_.inputs[input].constant, source_.AddConstant(dtype, header.shape));
    TD_RETURN_IF_ERROR(ReadElements(message, *graph_.inputs[input].constant));
    message.clear_values();
    message.clear_data();
    return absl::OkStatus();
  }

  v1::Graph& message_;
  ProgramSource& source_;
  Graph& graph_;
  InputMessages tensors_;  // For each of the graph's inputs; null for one that runs give.
};

}  // namespace

absl::Status ReadProgram(v1::Graph message, const Registry& registry, const PlanOptions& options,
                         ProgramSource& source) {
  const auto kept = std::make_shared<v1::Graph>(std::move(message));
  source.text = kept;
  ProgramReader reader(*kept, source);
  TD_RETURN_IF_ERROR(reader.ReadStructure());
  TD_RETURN_IF_ERROR(reader.ReadTensors(registry, options));
  // The graph that borrows from the message is about as large again.
  return source.memory.Add(2 * kept->SpaceUsedLong());
}

void WriteSpec(const ValueSpec& spec, v1::TensorInfo& message) {
  message.set_name(spec.name);
  if (spec.dtype) message.set_dtype(DTypeName(*spec.dtype));
  message.set_any_rank(spec.any_rank);
  message.mutable_shape()->Add(spec.shape.begin(), spec.shape.end());
  for (const std::string& name : spec.axis_names) message.add_axis_names(name);
}

}  // namespace tensord
