#include "server/rpc/run_report.h"

#include "absl/strings/str_format.h"
#include "server/rpc/call_record.h"
#include "server/store/program.h"
#include "server/store/program_statistics.h"
#include "server/telemetry/log.h"

namespace tensord {
namespace {

// Of a run that succeeded. A program without a batch axis takes one row at a time.
int64_t Rows(const Program& program, const RunSpec& spec) {
  const bool batched = program.max_batch() > 0;
  if (!batched || program.inputs().empty() || program.inputs()[0].has_default) return 1;
  const Shape& shape = spec.inputs[program.inputs()[0].input].shape;
  return shape.empty() ? 1 : shape[0];
}

void AddToStatistics(const RunReport& report) {
  const RunOutcome& outcome = report.outcome;
  ProgramStatistics::Run run{
      .ok = report.status.ok(), .start = report.start, .timing = outcome.timing};
  if (run.ok) run.rows = Rows(*report.program, report.spec);
  if (outcome.first_of_batch) {
    run.executed_rows = outcome.joined_runs == 0 ? run.rows : outcome.joined_rows;
  }
  report.program->statistics(report.space).Add(run);
}

void AddToTrace(CallSpan& span, const RunReport& run) {
  const RunOutcome& outcome = run.outcome;
  const std::string_view op = outcome.plan != nullptr ? outcome.plan->op : std::string_view();
  const Timing& timing = outcome.timing;
  span.AddChild(
      op.empty() ? "run" : absl::StrCat("run ", op), run.began, run.status,
      {{"tensord.run.id", run.id.substr(0, kMaxIdBytes)},
       {"tensord.program", run.program != nullptr ? run.program->name() : std::string_view()},
       {"tensord.device", outcome.device != nullptr ? outcome.device->name() : std::string_view()},
       {"tensord.queue_us", absl::ToDoubleMicroseconds(timing.queue)},
       {"tensord.compute_us", absl::ToDoubleMicroseconds(timing.compute)},
       {"tensord.transfer_us", absl::ToDoubleMicroseconds(timing.transfer)},
       {"tensord.joined_runs", int64_t{outcome.joined_runs}}});
}

// Of a run that succeeded.
std::string DescribeWork(const RunReport& run) {
  const RunOutcome& outcome = run.outcome;
  return absl::StrFormat("%s on %s, queue %.0f us, compute %.0f us, transfer %.0f us",
                         run.program != nullptr ? "program " + Quote(run.program->name())
                                                : std::string(outcome.plan->op),
                         outcome.device->name(), absl::ToDoubleMicroseconds(outcome.timing.queue),
                         absl::ToDoubleMicroseconds(outcome.timing.compute),
                         absl::ToDoubleMicroseconds(outcome.timing.transfer));
}

void AddToLog(CallRecord& record, const RunReport& run, absl::Duration slow) {
  const absl::Duration took = record.Now() - run.began;
  if (!run.status.ok() || took >= slow) {
    std::string text = absl::StrCat("run ", Quote(run.id), " ", DescribeTrouble(run.status, took));
    if (run.status.ok()) absl::StrAppend(&text, ": ", DescribeWork(run));
    record.LogRun(text, run.status);
  } else if (LogEnabled(LogLevel::kDebug)) {
    Log(LogLevel::kDebug, absl::StrCat("run ", Quote(run.id), " done: ", DescribeWork(run)));
  }
}

}  // namespace

absl::Status CheckRunId(std::string_view id) {
  if (id.size() <= kMaxIdBytes) return absl::OkStatus();
  return Invalid("id has ", id.size(), " bytes, but at most ", kMaxIdBytes, " are allowed");
}

absl::Time RunBegins(const Caller& caller) {
  return caller.record != nullptr ? caller.record->Now() : absl::Time();
}

void Report(Service& service, const RunReport& run) {
  const absl::Status& status = run.status;
  const RunOutcome& outcome = run.outcome;
  service.metrics.CountRun(status.code());
  if (!status.ok() || run.spec.explain != RunSpec::Explain::kPlan) {
    if (run.program != nullptr) AddToStatistics(run);
    if (status.ok())
      service.metrics.TimeRun(outcome.plan->op, outcome.device->name(), outcome.timing);
  }
  if (CallRecord* record = run.caller.record) {
    if (record->span() != nullptr) AddToTrace(*record->span(), run);
    AddToLog(*record, run, service.slow_request);
  }
}

}  // namespace tensord
