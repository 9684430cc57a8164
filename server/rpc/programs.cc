// LoadProgram, ListPrograms and UnloadProgram.
#include "absl/strings/match.h"
#include "formats/onnx/import.h"
#include "formats/wire_program.h"
#include "server/rpc/messages.h"
#include "server/rpc/wire_run.h"
#include "server/store/signature.h"

namespace tensord {
namespace {

void WriteInfo(const Program& program, uint64_t version, v1::ProgramInfo& info) {
  info.set_name(program.name());
  info.set_version(version);
  info.set_size_bytes(program.bytes());
  info.set_device(program.device());
  for (const ProgramSource::Parameter& input : program.inputs()) {
    v1::TensorInfo& message = *info.add_inputs();
    WriteSpec(input.spec, message);
    message.set_has_default(input.has_default);
  }
  for (const ValueSpec& output : program.outputs()) WriteSpec(output, *info.add_outputs());
}

absl::Status CheckName(std::string_view name) {
  if (!name.empty() && name.size() <= Scope::kMaxNameBytes) return absl::OkStatus();
  return Invalid("name has ", name.size(), " bytes, but a program's must have 1 to ",
                 Scope::kMaxNameBytes);
}

// Nothing changes before the client has closed its side and the whole program has compiled.
class Load {
 public:
  Load(Service& service, Call& call) : service_(service), call_(call) {}

  Task<absl::Status> Go() {
    // Keeps a file's first piece out of the share of small requests.
    constexpr size_t kBesideMessage = 4096;
    TD_CO_ASSIGN_OR_RETURN(const size_t size, co_await ReceiveFirst(service_, call_, first_));
    TD_CO_RETURN_IF_ERROR(CheckSettings());
    TD_CO_ASSIGN_OR_RETURN(Reservation memory, co_await service_.scheduler.Reserve(
                                                   call_.caller(), size + kBesideMessage));
    source_->memory = Allowance(std::move(memory));
    const absl::Status received = co_await ReceivePieces();
    if (!received.ok()) co_return Final(service_, source_->memory, received);
    co_await MoveTo(service_.workers());
    const absl::StatusOr<ProgramPtr> program = co_await Build();
    if (!program.ok()) {
      co_return Within("program " + Quote(first_.name()),
                       Final(service_, source_->memory, program.status()));
    }
    TD_CO_RETURN_IF_ERROR(call_.caller().cancellation.status());
    v1::LoadProgramResponse response;
    const uint64_t version = service_.programs.Put(call_.caller().scope, *program);
    WriteInfo(**program, version, *response.mutable_program());
    call_.WriteLast(Serialize(response));
    co_return absl::OkStatus();
  }

 private:
  absl::Status CheckSettings() {
    TD_RETURN_IF_ERROR(CheckName(first_.name()));
    if (first_.durable()) return NotDurable();
    if (first_.max_batch() < 0) {
      return Invalid("max_batch is ", first_.max_batch(), ", but must be 0 or more");
    }
    const auto is_precision = [&](std::string_view name) {
      return absl::EqualsIgnoreCase(first_.precision(), name);
    };
    if (std::ranges::none_of(std::array{"", "float32", "bfloat16", "float16", "tf32"},
                             is_precision)) {
      return Invalid("precision is ", Quote(first_.precision()),
                     ", but must be one of float32, bfloat16, float16, tf32");
    }
    if (first_.has_graph() && !first_.weights().empty()) {
      return Invalid("weights is for an ONNX file; a graph's constants may be refs themselves");
    }
    for (const auto& [initializer, resident] : first_.weights()) {
      TD_RETURN_IF_ERROR(Within(absl::StrCat("weights[", Quote(initializer), "]"),
                                call_.caller().scope.CheckName(resident)));
    }
    return service_.scheduler.parts().placement.Choose(first_.device(), {}).status();
  }

  Task<absl::Status> ReceivePieces() {
    file_ = first_.onnx();
    first_.clear_onnx();
    for (;;) {
      if (first_.has_graph() && !file_.empty()) {
        co_return Invalid("only one of graph and onnx may be set");
      }
      Local<v1::LoadProgramRequest> message;
      TD_CO_ASSIGN_OR_RETURN(const std::optional<size_t> size,
                             co_await Receive(service_, call_, Call::Wait::kOwed, *message));
      if (!size) break;
      const absl::Cord piece = message->onnx();
      message->clear_onnx();
      if (message->name() == first_.name()) message->clear_name();
      if (message->ByteSizeLong() != 0) co_return Invalid("later messages may hold only onnx");
      if (piece.size() > onnx::kMaxFileBytes - file_.size()) {
        co_return MakeError(absl::StatusCode::kResourceExhausted, "LIMIT_EXCEEDED", "",
                            "an ONNX file holds less than 2 GiB; save its initializers as external "
                            "data, put them as resident tensors, and name those in weights");
      }
      TD_CO_RETURN_IF_ERROR(source_->memory.Add(*size));
      file_.Append(piece);
    }
    if (first_.has_graph() || !file_.empty()) co_return absl::OkStatus();
    co_return Invalid("one of graph and onnx must be set, but there is no graph and onnx is empty");
  }

  absl::Status Read(ProgramSource& source) {
    const PlanCache& plans = service_.scheduler.parts().plans;
    if (first_.has_graph()) {
      return ReadProgram(std::move(*first_.mutable_graph()), plans.registry(), plans.options(),
                         source);
    }
    const onnx::Weights weights(first_.weights().begin(), first_.weights().end());
    return onnx::Import(file_, weights, plans.registry(), plans.options().max_nodes, source);
  }

  // A graph may be loaded before the tensors that it refers to, but a model's weights must be
  // there.
  Task<absl::StatusOr<std::vector<Tensor>>> LookUp(const ProgramSource& source, bool required) {
    const Scope& scope = call_.caller().scope;
    std::vector<Tensor> residents;
    for (const auto& [input, header] : source.refs) {
      TD_CO_RETURN_IF_ERROR(scope.CheckName(header.ref));
      Store::Lookup lookup{.name = header.ref};
      const absl::Status status =
          co_await service_.store().Read(scope, absl::MakeSpan(&lookup, 1), service_.workers());
      if (!status.ok() && required) co_return Within("weights", status);
      if (!status.ok()) continue;
      const Tensor& found = lookup.found->tensor();
      if (required && (found.dtype != header.dtype || found.shape != header.shape)) {
        co_return Invalid("weights: ", Quote(header.ref), " is ", found.dtype,
                          FormatDims(found.shape), ", but the model's initializer is ",
                          header.dtype.value_or(found.dtype), FormatDims(header.shape));
      }
      residents.push_back({.dtype = found.dtype, .shape = found.shape});
    }
    co_return residents;
  }

  Task<absl::StatusOr<ProgramPtr>> Build() {
    const bool is_model = !first_.has_graph();
    ProgramSource& source = *source_;
    const size_t received = source.memory.bytes();
    TD_CO_RETURN_IF_ERROR(Read(source));
    file_.Clear();
    source.memory.Take(received);
    TD_CO_RETURN_IF_ERROR(call_.caller().cancellation.status());

    Program::Parts parts{.name = first_.name(), .device = first_.device()};
    TD_CO_ASSIGN_OR_RETURN(const std::vector<Tensor> residents, co_await LookUp(source, is_model));
    TD_CO_RETURN_IF_ERROR(source.memory.Add(PlanBytes(source.graph)));
    parts.bytes = source.memory.bytes();
    TD_CO_ASSIGN_OR_RETURN(parts.plan, CompileResident(service_, source.graph, source.memory));
    parts.bytes += FoldedBytes(*parts.plan);
    TD_CO_ASSIGN_OR_RETURN(parts.outputs, OutputSpecs(source, *parts.plan, residents));
    TD_CO_ASSIGN_OR_RETURN(parts.charge, HoldResident(service_, source.memory.Take(SIZE_MAX)));
    parts.source = std::move(source_);
    co_return std::make_shared<const Program>(std::move(parts));
  }

  Service& service_;
  Call& call_;
  std::unique_ptr<ProgramSource> source_ = std::make_unique<ProgramSource>();
  v1::LoadProgramRequest first_;  // Not in an arena, since the program takes its graph.
  absl::Cord file_;
};

}  // namespace

Task<absl::Status> HandleLoadProgram(Service& service, Call& call) {
  Load load(service, call);
  co_return co_await load.Go();
}

Task<absl::Status> HandleListPrograms(Service& service, Call& call) {
  v1::ListProgramsRequest request;
  TD_CO_RETURN_IF_ERROR((co_await ReceiveFirst(service, call, request)).status());
  co_await MoveTo(service.workers());
  v1::ListProgramsResponse response;
  for (const auto& [program, version] : service.programs.List(call.caller().scope)) {
    WriteInfo(*program, version, *response.add_programs());
  }
  call.WriteLast(Serialize(response));
  co_return absl::OkStatus();
}

Task<absl::Status> HandleUnloadProgram(Service& service, Call& call) {
  v1::UnloadProgramRequest request;
  TD_CO_RETURN_IF_ERROR((co_await ReceiveFirst(service, call, request)).status());
  TD_CO_RETURN_IF_ERROR(CheckName(request.name()));
  co_await MoveTo(service.workers());  // A large program takes a while to free.
  TD_CO_RETURN_IF_ERROR(service.programs.Remove(call.caller().scope, request.name()));
  call.WriteLast(Serialize(v1::UnloadProgramResponse()));
  co_return absl::OkStatus();
}

}  // namespace tensord
