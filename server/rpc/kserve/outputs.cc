#include "server/rpc/kserve/outputs.h"

#include <algorithm>

#include "formats/wire_fields.h"
#include "server/rpc/kserve/classes.h"
#include "server/rpc/kserve/parameters.h"
#include "server/rpc/kserve/tensors.h"

namespace tensord::kserve {
namespace {

using inference::ModelInferResponse;

constexpr size_t kCheaperToCopy = 2048;

absl::Status NoSuchOutput(const Program& program, std::string_view name) {
  constexpr size_t kMostShown = 8;
  std::vector<std::string_view> names;
  std::string shown;
  for (const ValueSpec& output : program.outputs()) {
    if (names.size() < kMostShown)
      absl::StrAppend(&shown, names.empty() ? "" : ", ", Quote(output.name));
    if (names.size() == kMostShown) shown += ", ...";
    if (names.size() < 1000) names.push_back(output.name);
  }
  return Invalid("program ", Quote(program.name()), ": there is no output ", Quote(name),
                 " (it gives ", shown, ")", Suggest(name, names));
}

absl::Status CheckSize(size_t bytes, const MessageLimits& limits) {
  if (bytes <= limits.max_message_size) return absl::OkStatus();
  return LimitExceeded(
      "max-message-size",
      absl::StrCat("ask for fewer rows or outputs: the reply would take ", FormatBytes(bytes),
                   " or more, and one message holds ", FormatBytes(limits.max_message_size)));
}

absl::Status Grow(Reservation& memory, size_t bytes) {
  return memory.Ensure(SaturatingAdd(memory.bytes(), bytes));
}

// For an element of `contents`: the number in its field, and the most that it takes on the wire.
size_t TypedBytes(DType dtype) {
  if (kIntegerTypes.contains(dtype)) return std::max<size_t>(SizeOf(dtype), 4) + 10;
  return 2 * SizeOf(dtype);
}

absl::Cord Share(const Tensor& tensor) {
  const std::string_view bytes(reinterpret_cast<const char*>(tensor.data()), tensor.bytes());
  if (bytes.size() <= kCheaperToCopy) return absl::Cord(bytes);
  return absl::MakeCordFromExternal(bytes, [buffer = tensor.buffer] {});
}

// The bytes count until gRPC lets go of them.
absl::Cord Charged(std::string bytes, Reservation& memory) {
  if (bytes.size() <= kCheaperToCopy) return absl::Cord(std::move(bytes));
  Reservation charge = memory.Split(bytes.size());
  auto kept = std::make_unique<std::string>(std::move(bytes));
  const std::string_view view = *kept;
  return absl::MakeCordFromExternal(view, [kept = std::move(kept), charge = std::move(charge)] {});
}

// As raw BYTES: each text after its length in four bytes.
std::string Frame(const std::vector<std::string>& texts) {
  std::string bytes;
  for (const std::string& text : texts) {
    const auto size = static_cast<uint32_t>(text.size());
    bytes.append(reinterpret_cast<const char*>(&size), sizeof(size)).append(text);
  }
  return bytes;
}

}  // namespace

absl::StatusOr<Outputs> Outputs::Choose(const Model& model,
                                        const inference::ModelInferRequest& request, bool typed) {
  const std::vector<ValueSpec>& all = model.program().outputs();
  Outputs outputs(model, typed);
  if (request.outputs().empty()) {
    for (const int output : model.PublicOutputs()) outputs.wanted_.push_back({.output = output});
  }
  absl::InlinedVector<bool, 16> taken(all.size());
  for (const auto& asked : request.outputs()) {
    const auto it = std::ranges::find(all, asked.name(), &ValueSpec::name);
    if (it == all.end()) return NoSuchOutput(model.program(), asked.name());
    const auto output = static_cast<int>(it - all.begin());
    if (std::exchange(taken[output], true)) {
      return Invalid("output ", Quote(asked.name()), " is asked for twice");
    }
    const absl::StatusOr<int64_t> classes = ReadOutputParameters(asked.parameters());
    if (!classes.ok()) return Within("output " + Quote(asked.name()), classes.status());
    outputs.wanted_.push_back({output, *classes});
  }
  return outputs;
}

absl::Status Outputs::ShareWith(const inference::ModelInferRequest& request, const Regions& regions,
                                const Scope& scope, SharedRun& shared) {
  for (int i = 0; i < request.outputs_size(); ++i) {
    Wanted& wanted = wanted_[i];
    absl::StatusOr<SharedSpan> span =
        ReadSharedSpan(request.outputs(i).parameters(), regions, scope);
    if (span.ok() && span->mapping == nullptr) continue;
    if (span.ok() && wanted.classes > 0) span = Invalid("classes cannot go to shared memory");
    if (!span.ok()) return Within("output " + Quote(NameOf(wanted)), span.status());
    wanted.shared_room = span->size;
    shared.AddOutput(wanted.output, *std::move(span));
  }
  return shared.Seal();
}

const std::string& Outputs::NameOf(Wanted wanted) const {
  return model_.program().outputs()[wanted.output].name;
}

bool Outputs::SlowToWrite(const Tensors& computed) const {
  size_t steps = 0;
  for (const auto& [output, classes, shared_room] : wanted_) {
    const size_t per_element = classes > 0 ? 16 : static_cast<size_t>(typed_);
    steps = SaturatingAdd(steps, 256);
    steps = SaturatingAdd(steps, SaturatingMul(computed[output].size(), per_element));
  }
  return steps > 16384;
}

absl::StatusOr<std::vector<std::string>> Outputs::Classify(
    Wanted wanted, const Tensor& scores, Reservation& memory,
    ModelInferResponse::InferOutputTensor& message) const {
  const bool batched = model_.max_batch_size() > 0 && !scores.shape.empty();
  const int64_t rows = batched ? scores.shape[0] : 1;
  const int64_t width = rows == 0 ? 0 : scores.size() / rows;
  const int64_t count = std::min(wanted.classes, width);
  message.set_datatype("BYTES");
  if (batched) message.add_shape(rows);
  message.add_shape(count);

  absl::Span<const std::string> labels;
  if (const ModelConfig::Value* config = model_.OutputConfig(NameOf(wanted))) {
    labels = config->labels;
  }
  size_t longest = 0;
  for (const std::string& label : labels) longest = std::max(longest, label.size());
  // Once as texts, and once in the message.
  TD_RETURN_IF_ERROR(Grow(memory, SaturatingMul(rows * count, 2 * (kMemoryPerClass + longest))));
  return TopClasses(scores, width, count, labels);
}

absl::StatusOr<absl::Cord> Outputs::Write(const Tensors& computed, const MessageLimits& limits,
                                          ModelInferResponse response,
                                          Reservation& reservation) const {
  constexpr size_t kLeastBytesPerClass = 4;
  // A reply is raw or typed as a whole.
  bool typed = typed_;
  size_t least_bytes = 0;
  for (const auto& [output, classes, shared_room] : wanted_) {
    const Tensor& tensor = computed[output];
    if (shared_room) {
      if (tensor.bytes() <= *shared_room) continue;
      return Invalid("output ", Quote(NameOf({output})), " has ", tensor.bytes(),
                     " bytes, but its shared_memory_byte_size is ", *shared_room);
    }
    const int64_t rows = model_.max_batch_size() > 0 && !tensor.shape.empty() ? tensor.shape[0] : 1;
    const size_t texts = std::min<size_t>(SaturatingMul(rows, classes), tensor.size());
    typed = typed && (classes > 0 || HasContentsField(tensor.dtype));
    least_bytes = SaturatingAdd(
        least_bytes, classes > 0 ? SaturatingMul(texts, kLeastBytesPerClass) : tensor.bytes());
  }
  TD_RETURN_IF_ERROR(CheckSize(least_bytes, limits));

  Reservation memory = reservation.Split(0);
  absl::Cord raw;
  for (const Wanted wanted : wanted_) {
    const Tensor& tensor = computed[wanted.output];
    ModelInferResponse::InferOutputTensor& message = *response.add_outputs();
    message.set_name(NameOf(wanted));
    absl::Cord bytes;
    if (wanted.classes > 0) {
      TD_ASSIGN_OR_RETURN(std::vector<std::string> texts,
                          Classify(wanted, tensor, memory, message));
      if (typed) {
        inference::InferTensorContents& contents = *message.mutable_contents();
        for (std::string& text : texts) contents.add_bytes_contents(std::move(text));
      } else {
        bytes = Charged(Frame(texts), memory);
      }
    } else {
      TD_ASSIGN_OR_RETURN(const Shape shape, model_.OutputShape(NameOf(wanted), tensor.shape));
      message.set_datatype(DatatypeName(tensor.dtype));
      message.mutable_shape()->Add(shape.begin(), shape.end());
      if (wanted.shared_room) {
        // Its entry in raw_output_contents is empty, as in Triton.
      } else if (typed) {
        TD_RETURN_IF_ERROR(Grow(memory, tensor.size() * TypedBytes(tensor.dtype)));
        WriteContents(tensor, *message.mutable_contents());
      } else {
        bytes = Share(tensor);
      }
    }
    if (!typed)
      AppendField(raw, ModelInferResponse::kRawOutputContentsFieldNumber, std::move(bytes));
  }
  TD_RETURN_IF_ERROR(CheckSize(response.ByteSizeLong() + raw.size(), limits));
  absl::Cord reply = Charged(response.SerializeAsString(), memory);
  reply.Append(std::move(raw));
  return reply;
}

}  // namespace tensord::kserve
