#include "server/rpc/run_report.h"

#include "absl/strings/str_format.h"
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

}  // namespace

absl::Status CheckRunId(std::string_view id) {
  if (id.size() <= kMaxIdBytes) return absl::OkStatus();
  return Invalid("id has ", id.size(), " bytes, but at most ", kMaxIdBytes, " are allowed");
}

void Report(Service& service, const RunReport& run) {
  const absl::Status& status = run.status;
  service.metrics.CountRun(status.code());
  if (status.ok() && run.spec.explain == RunSpec::Explain::kPlan) return;
  if (run.program != nullptr) AddToStatistics(run);
  if (!status.ok()) {
    Log(absl::IsInternal(status) ? LogLevel::kError : LogLevel::kInfo,
        absl::StrCat("run ", Quote(run.id), " failed: ", absl::StatusCodeToString(status.code()),
                     ": ", status.message()));
    return;
  }
  const RunOutcome& outcome = run.outcome;
  service.metrics.TimeRun(outcome.plan->op, outcome.device->name(), outcome.timing);
  if (!LogEnabled(LogLevel::kDebug)) return;
  Log(LogLevel::kDebug,
      absl::StrFormat("run %s done: %s on %s, queue %.0f us, compute %.0f us, transfer %.0f us",
                      Quote(run.id), outcome.plan->op, outcome.device->name(),
                      absl::ToDoubleMicroseconds(outcome.timing.queue),
                      absl::ToDoubleMicroseconds(outcome.timing.compute),
                      absl::ToDoubleMicroseconds(outcome.timing.transfer)));
}

}  // namespace tensord
