#include "server/models/program_build.h"

#include <array>

#include "absl/strings/match.h"
#include "kernels/runtime/thread_work.h"
#include "server/models/program_rewrite.h"
#include "server/store/signature.h"

namespace tensord {
namespace {

// In the order of Precision.
constexpr auto kPrecisionNames =
    std::to_array<std::string_view>({"float32", "tf32", "bfloat16", "float16"});

// Admission counts buffers; this one stands for memory that lies elsewhere.
class StandIn final : public Buffer {
 public:
  StandIn() : Buffer(nullptr, 0, nullptr) {}
};

absl::StatusOr<Precision> ParsePrecision(std::string_view word) {
  if (word.empty()) return Precision::kFloat32;
  for (size_t i = 0; i < kPrecisionNames.size(); ++i) {
    if (absl::EqualsIgnoreCase(word, kPrecisionNames[i])) return static_cast<Precision>(i);
  }
  return Invalid("precision is ", Quote(word),
                 ", but must be one of float32, bfloat16, float16, tf32");
}

// The dtype and shape of each ref that exists.
Task<absl::StatusOr<std::vector<Tensor>>> LookUp(const Scheduler::Parts& server, const Scope& scope,
                                                 const ProgramSource& source, bool required) {
  std::vector<Tensor> residents;
  for (const auto& [input, header] : source.refs) {
    TD_CO_RETURN_IF_ERROR(scope.CheckName(header.ref));
    Store::Lookup lookup{.name = header.ref, .header_only = true};
    const absl::Status status =
        co_await server.store.Read(scope, absl::MakeSpan(&lookup, 1), server.workers);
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

// Fills the parts that follow from the settings and the source.
Task<absl::Status> Complete(const Scheduler& scheduler, const Caller& caller,
                            RefsNeeded refs_needed, Program::Parts& parts) {
  ProgramSource& source = *parts.source;
  TD_CO_RETURN_IF_ERROR(caller.cancellation.status());
  TD_CO_ASSIGN_OR_RETURN(
      const std::vector<Tensor> residents,
      co_await LookUp(scheduler.parts(), caller.scope, source, refs_needed == RefsNeeded::kAtLoad));
  TD_CO_RETURN_IF_ERROR(scheduler.limits().CheckNesting(source.graph.nodes));
  const Interruptible interruptible(caller.cancellation);
  TD_CO_RETURN_IF_ERROR(source.memory.Add(PlanBytes(source.graph)));
  TD_CO_RETURN_IF_ERROR(RewriteProgram(scheduler.parts(), parts));
  parts.bytes = source.memory.bytes();
  TD_CO_ASSIGN_OR_RETURN(parts.plan,
                         CompileResident(scheduler, source.graph, parts.options, source.memory));
  parts.bytes += FoldedBytes(*parts.plan);
  TD_CO_ASSIGN_OR_RETURN(parts.outputs, OutputSpecs(source, *parts.plan, residents));
  TD_CO_ASSIGN_OR_RETURN(parts.charge, HoldResident(scheduler, source.memory.Take(SIZE_MAX)));
  co_return absl::OkStatus();
}

}  // namespace

Task<absl::StatusOr<ProgramPtr>> BuildProgram(Scheduler& scheduler, const Caller& caller,
                                              ProgramSettings settings, Allowance memory,
                                              SourceReader read, RefsNeeded refs_needed) {
  Program::Parts parts{.settings = std::move(settings),
                       .source = std::make_unique<ProgramSource>()};
  parts.source->memory = std::move(memory);
  absl::Status status;
  {
    const Interruptible interruptible(caller.cancellation);
    status = read(*parts.source);
  }
  if (status.ok()) status = co_await Complete(scheduler, caller, refs_needed, parts);
  if (!status.ok()) co_return Final(scheduler, parts.source->memory, status, &caller);
  co_return std::make_shared<const Program>(std::move(parts));
}

absl::StatusOr<ProgramSettings> ReadSettings(const Scheduler& scheduler, std::string_view name,
                                             std::string_view device, int max_batch,
                                             std::string_view precision) {
  TD_RETURN_IF_ERROR(CheckProgramName(name));
  TD_RETURN_IF_ERROR(scheduler.limits().CheckNewName(name));
  if (max_batch < 0) return Invalid("max_batch is ", max_batch, ", but must be 0 or more");
  ProgramSettings settings{
      .name = std::string(name), .device = std::string(device), .max_batch = max_batch};
  TD_ASSIGN_OR_RETURN(settings.precision, ParsePrecision(precision));
  TD_RETURN_IF_ERROR(scheduler.parts().placement.Choose(device, {}).status());
  return settings;
}

absl::Status CheckProgramName(std::string_view name) {
  if (!name.empty() && name.size() <= Scope::kMaxNameBytes) return absl::OkStatus();
  return Invalid("name has ", name.size(), " bytes, but a program's must have 1 to ",
                 Scope::kMaxNameBytes);
}

std::string_view PrecisionName(Precision precision) {
  return kPrecisionNames[static_cast<size_t>(precision)];
}

absl::StatusOr<PlanPtr> CompileResident(const Scheduler& scheduler, const Graph& graph,
                                        const PlanOptions& options, Allowance& memory) {
  TD_ASSIGN_OR_RETURN(PlanPtr plan, Compile(graph, scheduler.parts().plans.registry(), options));
  const size_t bytes = PlanBytes(graph) + FoldedBytes(*plan);
  TD_RETURN_IF_ERROR(memory.Add(FoldedBytes(*plan)));
  TD_ASSIGN_OR_RETURN(BufferPtr charge, HoldResident(scheduler, memory.Take(bytes)));
  const auto both = std::make_shared<std::pair<BufferPtr, PlanPtr>>(std::move(charge), plan);
  return PlanPtr(both, plan.get());
}

absl::Status Final(const Scheduler& scheduler, const Allowance& memory, const absl::Status& failure,
                   const Caller* caller) {
  if (!absl::IsUnavailable(failure)) return failure;
  const absl::Status whole = scheduler.parts().admission.TryAdmit(memory.asked(), caller).status();
  return absl::IsResourceExhausted(whole) ? whole : failure;
}

absl::StatusOr<BufferPtr> HoldResident(const Scheduler& scheduler, Reservation memory) {
  BufferPtr holder = std::make_shared<StandIn>();
  holder->set_charge(std::move(memory));
  TD_RETURN_IF_ERROR(scheduler.parts().admission.MakeResident(*holder));
  return holder;
}

}  // namespace tensord
