#include "server/rpc/wire_run.h"

#include "absl/strings/match.h"
#include "formats/wire_explanation.h"
#include "server/rpc/reply.h"
#include "server/rpc/run_report.h"
#include "server/rpc/shared_memory.h"

namespace tensord {
namespace {

// What is added to a reply after its size is checked: timing and framing, and each version.
constexpr size_t kLateBytes = 32;
constexpr size_t kLateBytesPerOutput = 12;

float Micros(absl::Duration duration) {
  return static_cast<float>(absl::ToInt64Nanoseconds(duration)) / 1000;
}

absl::StatusOr<RunSpec::Explain> ParseExplain(std::string_view word) {
  if (word.empty()) return RunSpec::Explain::kNo;
  if (absl::EqualsIgnoreCase(word, "plan")) return RunSpec::Explain::kPlan;
  if (absl::EqualsIgnoreCase(word, "run")) return RunSpec::Explain::kRun;
  return Invalid("explain is ", Quote(word), ", but must be one of plan, run");
}

}  // namespace

Task<absl::Status> WireRun::Go(size_t message_bytes) {
  began_ = RunBegins(caller_);
  spec_.message_bytes = message_bytes;
  absl::Status status = ReadSpec();
  if (status.ok() && program_ && spec_.plan == nullptr) {
    WillTakeLong();
    absl::StatusOr<PlanPtr> plan = co_await program_->Compile(service_, caller_);
    status = plan.status();
    if (plan.ok()) spec_.plan = *std::move(plan);
  }
  if (status.ok()) status = co_await service_.scheduler.Run(spec_, caller_, *this, outcome_);
  Conclude(status);
  co_return status;
}

absl::Status WireRun::ReadSpec() {
  TD_RETURN_IF_ERROR(CheckRunId(request_.id()));
  const int kinds =
      !request_.op().empty() + !request_.nodes().empty() + !request_.program().empty();
  if (kinds != 1) {
    return Invalid("exactly one of op, nodes and program must be set, but ", kinds, " are");
  }
  spec_.durable = request_.durable();
  TD_ASSIGN_OR_RETURN(spec_.explain, ParseExplain(request_.explain()));
  for (const std::string& name : request_.store_as()) spec_.store_as.emplace_back(name);
  for (const std::string& name : request_.release()) spec_.release.emplace_back(name);
  if (request_.idle_seconds() != 0) spec_.idle_seconds = request_.idle_seconds();
  spec_.device = request_.device();
  if (request_.program().empty()) {
    if (request_.model_version() != 0) return Invalid("model_version is set, but program is not");
    TD_RETURN_IF_ERROR(ReadGraph(request_, spec_.graph, inputs_));
    return ReadInputs();
  }
  start_ = absl::Now();
  TD_ASSIGN_OR_RETURN(ProgramPtr program, service_.programs.Find(caller_.scope, request_.program(),
                                                                 request_.model_version()));
  for (v1::Tensor& input : *request_.mutable_inputs()) inputs_.push_back(&input);
  TD_RETURN_IF_ERROR(ReadInputs());
  return program_.emplace(std::move(program)).Bind(request_, spec_, inputs_);
}

absl::Status WireRun::ReadInputs() {
  bool any_values = false;
  for (int i = 0; i < std::ssize(inputs_); ++i) {
    absl::StatusOr<TensorHeader> header = ReadInputHeader(service_, caller_, *inputs_[i], shared_);
    if (inputs_[i]->chunked() && stream_ == nullptr) {
      header = Invalid("chunked is set, but Run has no chunks; use data, or RunStream");
    }
    if (!header.ok()) return Within(Describe(i), header.status());
    spec_.inputs.push_back(*std::move(header));
    any_values = any_values || inputs_[i]->has_values();
  }
  if (request_.shared_outputs_size() != 0) {
    TD_RETURN_IF_ERROR(ReadSharedOutputs(service_, caller_, request_, shared_));
  }
  if (!shared_.empty()) spec_.shared = &shared_;
  TD_ASSIGN_OR_RETURN(encoding_, ParseEncoding(request_.encoding(),
                                               any_values ? Encoding::kValues : Encoding::kData));
  return absl::OkStatus();
}

std::string WireRun::Describe(int input) const {
  if (program_) return program_->Describe(input);
  std::string where = DescribeNodeTensor(spec_.graph.nodes, input);
  if (!where.empty()) return where;
  where = absl::StrCat("inputs[", input, "]");
  if (!inputs_[input]->name().empty()) absl::StrAppend(&where, " ", Quote(inputs_[input]->name()));
  const auto schema = service_.scheduler.parts().plans.registry().Find(request_.op());
  return schema.ok() ? absl::StrCat((*schema)->name(), ": ", where) : where;
}

absl::Status WireRun::Fill(int input, const Tensor& into) {
  absl::Status status = ReadElements(*inputs_[input], into);
  inputs_[input]->clear_data();  // Gives gRPC's copy back before the outputs are allocated.
  return status;
}

bool WireRun::ReplyIsSlow(const RunOutcome& outcome) const {
  return spec_.explain != RunSpec::Explain::kNo || ReplyRoom::IsSlow(encoding_, outcome.outputs);
}

absl::Status WireRun::BuildReply(const RunOutcome& outcome, Reservation& reservation) {
  const auto stored_as = [&](size_t i) {
    return i < spec_.store_as.size() ? spec_.store_as[i] : std::string_view();
  };
  const auto place_of = [&](size_t i) {
    return spec_.shared != nullptr ? shared_.PlaceOf(i, outcome.outputs[i]) : nullptr;
  };
  ReplyRoom room(service_.limits, encoding_, /*streamed=*/stream_ != nullptr);
  size_t memory = 0;
  for (size_t i = 0; i < outcome.outputs.size(); ++i) {
    if (!stored_as(i).empty() || place_of(i) != nullptr) continue;
    TD_ASSIGN_OR_RETURN(const size_t bytes, room.Weigh(outcome.outputs[i]));
    memory += bytes;
  }
  TD_RETURN_IF_ERROR(reservation.Ensure(memory));
  reply_memory_ = reservation.Split(memory);

  for (size_t i = 0; i < outcome.outputs.size(); ++i) {
    v1::Tensor& output = *response_.add_outputs();
    output.set_name(outcome.plan->OutputName(i));
    if (const SharedSpan* place = place_of(i)) {
      WriteShared(outcome.outputs[i], *place, output);
    } else if (stored_as(i).empty()) {
      room.Add(outcome.outputs[i], output);
    } else {
      WriteHeader(outcome.outputs[i], output);
      output.set_ref(stored_as(i));
    }
  }
  response_.set_device(outcome.device->name());
  if (spec_.explain != RunSpec::Explain::kNo) {
    WriteExplanation(outcome.explanation, *response_.mutable_explanation());
  }
  return room.CheckSize(response_.ByteSizeLong() + request_.id().size() + kLateBytes +
                        kLateBytesPerOutput * spec_.store_as.size());
}

void WireRun::Conclude(const absl::Status& status) {
  Report(service_, {.caller = caller_,
                    .began = began_,
                    .id = request_.id(),
                    .status = status,
                    .spec = spec_,
                    .outcome = outcome_,
                    .program = program_ ? &program_->program() : nullptr,
                    .start = start_,
                    .space = caller_.scope.space});
  if (!status.ok()) response_.Clear();
  if (!request_.id().empty() && request_.id().size() <= kMaxIdBytes)
    response_.set_id(request_.id());
  if (!status.ok()) {
    WriteError(status, *response_.mutable_error());
    return;
  }
  for (int i = 0; i < std::ssize(outcome_.versions); ++i) {
    response_.mutable_outputs(i)->set_version(outcome_.versions[i]);
  }
  if (spec_.explain == RunSpec::Explain::kPlan) return;
  v1::Timing& timing = *response_.mutable_timing();
  timing.set_queue_us(Micros(outcome_.timing.queue));
  timing.set_compute_us(Micros(outcome_.timing.compute));
  timing.set_transfer_us(Micros(outcome_.timing.transfer));
  timing.set_joined_runs(outcome_.joined_runs);
}

}  // namespace tensord
