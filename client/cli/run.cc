// The commands run and explain.
#include <algorithm>

#include "client/cli/commands.h"
#include "client/cli/connect.h"
#include "client/cli/request.h"
#include "client/cli/results.h"
#include "client/cli/terminal.h"

namespace tensord::client::cli {
namespace {

std::string StepJson(const Explanation::Step& step) {
  std::vector<std::string> outputs;
  outputs.reserve(step.outputs.size());
  for (const Parameter& output : step.outputs) outputs.push_back(JsonString(Describe(output)));
  return JsonObject({{"kernel", JsonString(step.kernel)},
                     {"detail", JsonString(step.detail)},
                     {"origin", JsonString(step.origin)},
                     {"fused", JsonStrings(step.fused)},
                     {"outputs", JsonList(outputs)},
                     {"time_us", step.time_us ? Json(*step.time_us) : "null"}});
}

std::string ExplanationJson(const Explanation& explanation) {
  std::vector<std::string> parts;
  parts.reserve(explanation.parts.size());
  for (const Explanation::Part& part : explanation.parts) {
    std::vector<std::string> steps;
    steps.reserve(part.steps.size());
    for (const Explanation::Step& step : part.steps) steps.push_back(StepJson(step));
    parts.push_back(JsonObject({{"device", JsonString(part.device)},
                                {"within", JsonString(part.within)},
                                {"runs", Json(part.runs)},
                                {"num_steps", Json(part.num_steps)},
                                {"steps", JsonList(steps)}}));
  }
  return JsonObject({{"parts", JsonList(parts)},
                     {"peak_bytes", Json(explanation.peak_bytes)},
                     {"note", JsonString(explanation.note)}});
}

bool IsUntyped(const Input& input) {
  const auto* literal = std::get_if<Literal>(&input.data);
  return literal != nullptr && !literal->dtype;
}

Status WithHint(Status status, const Client& client, const RunRequest& request) {
  // The server speaks of a float32 that the user never wrote.
  if (status.code == Code::kInvalidArgument &&
      status.message.find(" is float32") != std::string::npos &&
      std::ranges::any_of(request.inputs, IsUntyped)) {
    status.message += ". Text is float32 unless it names a dtype, as in int64:1 or float64:x.csv";
  }
  // Operators and programs have separate names, which is easy to forget.
  if (status.reason != "OP_NOT_FOUND" || request.op.empty()) return status;
  const Result<std::vector<ProgramInfo>> programs = client.Programs();
  if (programs.ok() && std::ranges::count(*programs, request.op, &ProgramInfo::name) != 0) {
    status.message =
        absl::StrCat(Quote(request.op), " is a program, not an operator; run it with -p");
  }
  return status;
}

Result<RunResult> Run(const Client& client, const RunRequest& request, Sink& sink, bool progress) {
  Result<RunResult> result = client.Run(request, sink, ProgressLine(progress).call_options());
  if (!result.ok()) return WithHint(result.status(), client, request);
  return result;
}

}  // namespace

Status RunCommand(Arguments& arguments) {
  TD_ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  TD_TRY(YieldFlagsToOperator(arguments, client));
  Results results;
  TD_TRY(results.Open(arguments));
  TD_ASSIGN_OR_RETURN(const RunRequest request, ReadRequest(arguments));
  TD_TRY(Run(client, request, results, results.wants_progress()).status());
  return results.Finish();
}

Status ExplainCommand(Arguments& arguments) {
  TD_ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  TD_TRY(YieldFlagsToOperator(arguments, client));
  TD_ASSIGN_OR_RETURN(RunRequest request, ReadRequest(arguments));
  request.explain = arguments.Has("run") ? Explain::kRun : Explain::kPlan;
  Discard discard;
  TD_ASSIGN_OR_RETURN(const RunResult result,
                      Run(client, request, discard, !arguments.Has("quiet")));
  if (arguments.Has("json")) {
    PrintJson(ExplanationJson(result.explanation));
  } else {
    for (const std::string& line : result.explanation.text) PrintLine(line);
  }
  return {};
}

}  // namespace tensord::client::cli
