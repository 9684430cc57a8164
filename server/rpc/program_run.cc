#include "server/rpc/program_run.h"
#include "absl/strings/match.h"

#include <algorithm>

#include "kernels/runtime/thread_work.h"
#include "server/models/program_build.h"
#include "server/store/signature.h"

namespace tensord {
namespace {

using Source = TensorHeader::Source;

}  // namespace

absl::Status ProgramRun::InProgram(const absl::Status& status) const {
  return status.ok() ? status : Within(absl::StrCat("program ", Quote(program_->name())), status);
}

absl::Status ProgramRun::Match(const v1::RunRequest& request) {
  const std::vector<ProgramSource::Parameter>& inputs = program_->inputs();
  absl::InlinedVector<bool, 16> taken(inputs.size());
  matches_.assign(request.inputs_size(), -1);
  for (int i = 0; i < request.inputs_size(); ++i) {
    const std::string& name = request.inputs(i).name();
    if (name.empty()) continue;
    TD_ASSIGN_OR_RETURN(matches_[i], program_->FindInput(name));
    if (std::exchange(taken[matches_[i]], true)) {
      return Invalid("input ", Quote(name), " is given twice");
    }
  }
  int next = 0;
  for (int& match : matches_) {
    if (match != -1) continue;
    while (next < std::ssize(inputs) && taken[next]) ++next;
    if (next == std::ssize(inputs)) {
      return Invalid("there are ", matches_.size(), " inputs, which is too many (it takes ",
                     program_->DescribeInputs(), ")");
    }
    match = next++;
  }
  return absl::OkStatus();
}

absl::Status ProgramRun::Bind(const v1::RunRequest& request, RunSpec& spec,
                              InputMessages& messages) {
  if (!request.attrs().empty()) {
    return Invalid("attrs are the parameters of op; a program takes only inputs");
  }
  TD_RETURN_IF_ERROR(InProgram(Match(request)));
  const ProgramSource& source = program_->source();
  const auto headers = std::exchange(spec.inputs, {});
  const InputMessages sent = std::exchange(messages, {});
  spec.inputs.resize(source.graph.inputs.size());
  messages.resize(source.graph.inputs.size());
  for (const ProgramSource::Ref& ref : source.refs) spec.inputs[ref.input] = ref.header;
  for (int i = 0; i < std::ssize(headers); ++i) {
    if (headers[i].source == Source::kAbsent) {
      matches_[i] = -1;
      continue;
    }
    const auto& [declared, input, has_default] = program_->inputs()[matches_[i]];
    TensorHeader& header = spec.inputs[input] = headers[i];
    header.position = i;
    if (!header.dtype && header.source == Source::kInline) header.dtype = declared.dtype;
    messages[input] = sent[i];
    if (source.graph.inputs[input].constant != nullptr) variant_.replaced.push_back(input);
  }
  for (const auto& [declared, input, has_default] : program_->inputs()) {
    if (has_default) break;
    if (messages[input] != nullptr) continue;
    return InProgram(Invalid("input ", Quote(declared.name), " is missing (it takes ",
                             program_->DescribeInputs(), ")"));
  }
  TD_RETURN_IF_ERROR(Check(spec, {}));

  std::ranges::sort(variant_.replaced);
  if (!std::ranges::equal(request.outputs(), program_->outputs(), {}, {}, &ValueSpec::name)) {
    variant_.outputs.assign(request.outputs().begin(), request.outputs().end());
  }
  for (const std::string& name : request.store_as()) variant_.kept.push_back(!name.empty());
  const size_t outputs =
      variant_.outputs.empty() ? program_->outputs().size() : variant_.outputs.size();
  if (variant_.kept.size() > outputs) {
    return InProgram(Invalid("store_as has ", variant_.kept.size(), " names, but there are only ",
                             outputs, " outputs"));
  }
  while (!variant_.kept.empty() && !variant_.kept.back()) variant_.kept.pop_back();
  variant_.portable = program_->has_portable() && !request.device().empty() &&
                      !absl::EqualsIgnoreCase(request.device(), "cpu");
  spec.plan = program_->FindPlan(variant_);
  // The promise of max_batch is about the program's own outputs, not the values within it.
  const auto is_own = [&](const std::string& name) {
    return std::ranges::count(program_->outputs(), name, &ValueSpec::name) != 0;
  };
  if (variant_.replaced.empty() && std::ranges::all_of(variant_.outputs, is_own)) {
    spec.max_batch = program_->max_batch();
  }
  if (request.device().empty()) spec.device = program_->device();
  return absl::OkStatus();
}

Task<absl::StatusOr<PlanPtr>> ProgramRun::Compile(Service& service, const Caller& caller) {
  TD_CO_ASSIGN_OR_RETURN(Reservation first, co_await service.scheduler.Reserve(
                                                caller, PlanBytes(program_->source().graph)));
  WorkFor(caller.client);
  co_await MoveTo(service.workers());
  if (PlanPtr meanwhile = program_->FindPlan(variant_)) co_return meanwhile;
  Allowance memory(std::move(first));
  const Interruptible interruptible(caller.cancellation);
  absl::StatusOr<PlanPtr> plan = CompileResident(service.scheduler, program_->GraphFor(variant_),
                                                 program_->OptionsFor(variant_), memory);
  if (!plan.ok()) co_return InProgram(Final(service.scheduler, memory, plan.status(), &caller));
  program_->KeepPlan(variant_, *plan);
  co_return plan;
}

absl::Status ProgramRun::Check(const RunSpec& spec, absl::Span<const Tensor> resolved) const {
  InputCheck check;
  for (const int match : matches_) {
    if (match == -1) continue;
    const auto& [declared, input, has_default] = program_->inputs()[match];
    const TensorHeader& header = spec.inputs[input];
    if (header.source != Source::kRef) {
      const DType dtype = header.dtype.value_or(DType::kFloat32);
      TD_RETURN_IF_ERROR(InProgram(check.Check(declared, dtype, header.shape)));
    } else if (!resolved.empty()) {
      const Tensor& tensor = resolved[input];
      TD_RETURN_IF_ERROR(InProgram(check.Check(declared, tensor.dtype, tensor.shape)));
    }
  }
  return absl::OkStatus();
}

std::string ProgramRun::Describe(int input) const {
  const auto& inputs = program_->inputs();
  const auto it = std::ranges::find(inputs, input, &ProgramSource::Parameter::input);
  return absl::StrCat(
      "program ", Quote(program_->name()), ": ",
      it == inputs.end() ? "one of its constants" : "input " + Quote(it->spec.name));
}

}  // namespace tensord
