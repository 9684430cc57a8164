// LoadProgram, ListPrograms and UnloadProgram.
#include "server/rpc/programs.h"

#include "formats/onnx/import.h"
#include "formats/wire_program.h"
#include "server/models/program_build.h"
#include "server/rpc/messages.h"
#include "server/rpc/wire_run.h"

namespace tensord {
namespace {

void WriteInfo(const Program& program, uint64_t version, v1::ProgramInfo& info) {
  info.set_name(program.name());
  info.set_version(version);
  info.set_size_bytes(program.bytes());
  info.set_device(program.device());
  info.set_max_batch(program.max_batch());
  info.set_precision(PrecisionName(program.precision()));
  info.set_model_version(program.model_version());
  for (const ProgramSource::Parameter& input : program.inputs()) {
    v1::TensorInfo& message = *info.add_inputs();
    WriteSpec(input.spec, message);
    message.set_has_default(input.has_default);
  }
  for (const ValueSpec& output : program.outputs()) WriteSpec(output, *info.add_outputs());
}

// Takes the request's graph, or else the file, and then gives back the `received` bytes of those.
absl::Status ReadSource(const Scheduler& scheduler, v1::LoadProgramRequest& request,
                        absl::Cord& file, size_t received, ProgramSource& source) {
  const PlanCache& plans = scheduler.parts().plans;
  const onnx::Weights weights(request.weights().begin(), request.weights().end());
  TD_RETURN_IF_ERROR(request.has_graph() ? ReadProgram(std::move(*request.mutable_graph()),
                                                       plans.registry(), plans.options(), source)
                                         : onnx::Import(file, weights, plans.registry(),
                                                        plans.options().max_nodes, source));
  file.Clear();
  source.memory.Take(received);
  return absl::OkStatus();
}

absl::StatusOr<ProgramSettings> SettingsOf(const Scheduler& scheduler,
                                           const v1::LoadProgramRequest& request) {
  TD_ASSIGN_OR_RETURN(ProgramSettings settings,
                      ReadSettings(scheduler, request.name(), request.device(), request.max_batch(),
                                   request.precision()));
  settings.is_onnx = !request.has_graph();
  return settings;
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
    const Caller& caller = call_.caller();
    TD_CO_RETURN_IF_ERROR(service_.programs.CheckRoom(caller.scope, first_.name()));
    TD_CO_ASSIGN_OR_RETURN(const FairCount::Part counted, service_.scheduler.CountRequest(caller));
    Admission::Change change(service_.scheduler.parts().admission, caller);
    change.WillFree(service_.programs.CostOf(caller.scope, first_.name()));
    TD_CO_ASSIGN_OR_RETURN(Reservation memory, co_await service_.scheduler.Reserve(
                                                   call_.caller(), size + kBesideMessage));
    memory_ = Allowance(std::move(memory));
    const absl::Status received = co_await ReceivePieces();
    if (!received.ok()) co_return Final(service_.scheduler, memory_, received, &caller);
    co_await MoveTo(service_.workers());
    durable_ = first_.durable() || (service_.data != nullptr &&
                                    service_.data->HasProgram(call_.caller().scope, first_.name()));
    const auto read = [this](ProgramSource& source) { return Read(source); };
    // A graph may be loaded before the tensors that it refers to.
    const RefsNeeded refs_needed = first_.has_graph() ? RefsNeeded::kAtRun : RefsNeeded::kAtLoad;
    const absl::StatusOr<ProgramPtr> program = co_await BuildProgram(
        service_.scheduler, call_.caller(), settings_, std::move(memory_), read, refs_needed);
    if (!program.ok()) co_return Within("program " + Quote(first_.name()), program.status());
    TD_CO_RETURN_IF_ERROR(call_.caller().cancellation.status());
    change.WillFree(service_.programs.CostOf(caller.scope, first_.name()));
    TD_CO_RETURN_IF_ERROR(change.WillAdd(Usage::Cost((*program)->bytes())));
    v1::LoadProgramResponse response;
    TD_CO_ASSIGN_OR_RETURN(const uint64_t version, co_await Put(*program));
    WriteInfo(**program, version, *response.mutable_program());
    call_.WriteLast(Serialize(response));
    co_return absl::OkStatus();
  }

 private:
  absl::Status CheckSettings() {
    TD_ASSIGN_OR_RETURN(settings_, SettingsOf(service_.scheduler, first_));
    TD_RETURN_IF_ERROR(service_.programs.CheckRight(call_.caller().scope, first_.name()));
    if (first_.durable() && service_.data == nullptr) return NoDataFolder();
    if (first_.has_graph() && !first_.weights().empty()) {
      return Invalid("weights is for an ONNX file; a graph's constants may be refs themselves");
    }
    for (const auto& [initializer, resident] : first_.weights()) {
      TD_RETURN_IF_ERROR(Within(absl::StrCat("weights[", Quote(initializer), "]"),
                                call_.caller().scope.CheckName(resident)));
    }
    return absl::OkStatus();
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
      TD_CO_RETURN_IF_ERROR(memory_.Add(*size));
      file_.Append(piece);
    }
    if (first_.has_graph() || !file_.empty()) co_return absl::OkStatus();
    co_return Invalid("one of graph and onnx must be set, but there is no graph and onnx is empty");
  }

  absl::Status Read(ProgramSource& source) {
    const size_t received = source.memory.bytes();
    if (durable_) {
      stored_.emplace(first_.SerializeAsString(), file_);
      TD_RETURN_IF_ERROR(source.memory.Add(stored_->request.size()));
      stored_memory_ = source.memory.Take(SIZE_MAX);
    }
    return ReadSource(service_.scheduler, first_, file_, durable_ ? 0 : received, source);
  }

  Task<absl::StatusOr<uint64_t>> Put(ProgramPtr program) {
    if (service_.data == nullptr) co_return service_.programs.Put(call_.caller().scope, program);
    const StoredProgram* stored = stored_ ? &*stored_ : nullptr;
    co_return co_await service_.data->PutProgram(call_.caller(), std::move(program), stored);
  }

  Service& service_;
  Call& call_;
  ProgramSettings settings_;
  Allowance memory_;
  v1::LoadProgramRequest first_;  // Not in an arena, since the program takes its graph.
  absl::Cord file_;
  bool durable_ = false;
  Reservation stored_memory_;
  std::optional<StoredProgram> stored_;
};

}  // namespace

Task<absl::StatusOr<ProgramPtr>> BuildStoredProgram(Scheduler& scheduler, const Caller& owner,
                                                    StoredProgram stored, Reservation memory) {
  v1::LoadProgramRequest request;
  if (!request.ParseFromString(stored.request)) co_return Invalid("its request does not parse");
  TD_CO_ASSIGN_OR_RETURN(ProgramSettings settings, SettingsOf(scheduler, request));
  co_await MoveTo(scheduler.parts().workers);
  const auto read = [&](ProgramSource& source) {
    return ReadSource(scheduler, request, stored.onnx, source.memory.bytes(), source);
  };
  // Its weights may not have been durable, and then are still to be put again.
  co_return co_await BuildProgram(scheduler, owner, std::move(settings),
                                  Allowance(std::move(memory)), read, RefsNeeded::kAtRun);
}

Task<absl::Status> RemoveProgram(Service& service, const Caller& caller, std::string_view name) {
  if (service.data == nullptr) co_return service.programs.Remove(caller.scope, name);
  co_return co_await service.data->RemoveProgram(caller, name);
}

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
  TD_CO_RETURN_IF_ERROR(CheckProgramName(request.name()));
  co_await MoveTo(service.workers());  // A large program takes a while to free.
  TD_CO_RETURN_IF_ERROR(co_await RemoveProgram(service, call.caller(), request.name()));
  call.WriteLast(Serialize(v1::UnloadProgramResponse()));
  co_return absl::OkStatus();
}

}  // namespace tensord
