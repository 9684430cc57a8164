#include "client/cli/request.h"

#include <algorithm>

#include "client/cli/inputs.h"
#include "client/cli/replicas.h"
#include "client/cli/values.h"

namespace tensord::client::cli {
namespace {

bool RunsOperator(const Arguments& arguments) {
  return !arguments.Has("program") && !arguments.Has("graph");
}

// A run has only nodes and inputs, so a graph's signature and constants are applied here.
void ApplyGraph(Graph graph, RunRequest& request) {
  request.nodes = std::move(graph.nodes);
  if (request.outputs.empty()) request.outputs = std::move(graph.outputs);
  const auto given = [&](const std::string& name) {
    return std::ranges::find(request.inputs, name, &Input::name);
  };
  std::ranges::stable_partition(graph.inputs, [&](const Parameter& input) {
    return std::ranges::count(graph.constants, input.name, &Input::name) == 0;
  });
  for (const Parameter& parameter : graph.inputs) {
    auto input = given(parameter.name);
    if (input == request.inputs.end()) input = given("");
    if (input == request.inputs.end()) continue;
    input->name = parameter.name;
    if (auto* literal = std::get_if<Literal>(&input->data)) literal->dtype = parameter.dtype;
  }
  for (Input& constant : graph.constants) {
    if (given(constant.name) == request.inputs.end()) request.inputs.push_back(std::move(constant));
  }
}

}  // namespace

Status YieldFlagsToOperator(Arguments& arguments, const Client& client) {
  const bool contested =
      arguments.Has("dtype") || arguments.Has("shape") || arguments.Has("format");
  if (!contested || !RunsOperator(arguments) || arguments.words().empty()) return {};
  TD_ASSIGN_OR_RETURN(const std::vector<OpInfo> ops, client.Ops({.op = arguments.words()[0]}));
  for (const OpInfo& op : ops) {
    for (const OpInfo::Argument& parameter : op.parameters) {
      const std::string& name = parameter.name;
      if (name == "dtype" || name == "shape" || name == "format") arguments.Yield(name);
    }
  }
  return {};
}

Result<uint32_t> ReadIdleSeconds(const Arguments& arguments) {
  TD_ASSIGN_OR_RETURN(const std::chrono::milliseconds idle, arguments.Time("idle", {}));
  return static_cast<uint32_t>(std::chrono::ceil<std::chrono::seconds>(idle).count());
}

Result<RunRequest> ReadRequest(const Arguments& arguments) {
  RunRequest request{.program = arguments.Text("program"),
                     .outputs = arguments.All("select"),
                     .durable = arguments.Has("durable"),
                     .device = arguments.Text("device"),
                     .id = arguments.Text("id")};
  std::span<const std::string> words = arguments.words();
  if (arguments.Has("program") && arguments.Has("graph")) {
    return Usage("give either --program or --graph");
  }
  if (RunsOperator(arguments)) {
    if (words.empty()) return Usage("name an operator, or give --program or --graph");
    request.op = words[0];
    words = words.subspan(1);
  }
  TD_ASSIGN_OR_RETURN(request.model_version, arguments.Integer("model-version", 0, 1, INT64_MAX));
  TD_ASSIGN_OR_RETURN(request.idle_seconds, ReadIdleSeconds(arguments));
  for (const std::string& name : arguments.All("store")) {
    request.store_as.push_back(name == "_" ? "" : TensorName(name));
  }
  for (const std::string& name : arguments.All("release")) {
    request.release.push_back(TensorName(name));
  }

  TD_ASSIGN_OR_RETURN(Inputs inputs, Inputs::Create(arguments, Inputs::Untyped::kByTheirReader));
  std::optional<Graph> graph;
  if (arguments.Has("graph")) {
    if (arguments.Has("all-replicas")) TD_TRY(CheckRereadable(arguments.Text("graph")));
    TD_ASSIGN_OR_RETURN(graph, ReadGraph(arguments.Text("graph")));
  }
  for (const std::string& word : words) {
    const auto [name, rest] = SplitName(word);
    TD_ASSIGN_OR_RETURN(Input::Data data, inputs.Open(rest));
    request.inputs.emplace_back(name, std::move(data));
  }
  for (const auto& [name, text] : arguments.parameters()) {
    const std::string flag = "--" + name;
    if (RunsOperator(arguments) && !NamesTensor(text)) {
      std::string parameter = name;
      std::ranges::replace(parameter, '-', '_');
      Result<Value> value = ParseValue(text);
      if (!value.ok()) return Within(flag, value.status());
      if (!request.attrs.emplace(parameter, *std::move(value)).second) {
        return Usage(flag, " is given twice");
      }
      continue;
    }
    Result<Input::Data> data = inputs.Open(text);
    if (!data.ok()) return Within(flag, data.status());
    request.inputs.emplace_back(name, *std::move(data));
    if (RunsOperator(arguments)) std::ranges::replace(request.inputs.back().name, '-', '_');
  }
  if (graph) ApplyGraph(*std::move(graph), request);
  return request;
}

}  // namespace tensord::client::cli
