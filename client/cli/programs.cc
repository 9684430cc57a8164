// The commands on programs, and on the server's --model-dir.
#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "client/cli/commands.h"
#include "client/cli/connect.h"
#include "client/cli/inputs.h"
#include "client/cli/replicas.h"
#include "client/cli/terminal.h"

namespace tensord::client::cli {
namespace {

std::string Signature(const std::vector<Parameter>& parameters) {
  return absl::StrJoin(parameters, ", ", [](std::string* text, const Parameter& parameter) {
    absl::StrAppend(text, parameter.name, parameter.has_default ? "?" : "", ": ",
                    Describe(parameter));
  });
}

std::string Signature(const ProgramInfo& program) {
  return absl::StrCat("(", Signature(program.inputs), ") -> ", Signature(program.outputs));
}

std::string ParametersJson(const std::vector<Parameter>& parameters) {
  std::vector<std::string> items;
  items.reserve(parameters.size());
  for (const Parameter& parameter : parameters) items.push_back(Json(parameter));
  return JsonList(items);
}

std::string ProgramJson(const ProgramInfo& program) {
  return JsonObject({{"name", JsonString(program.name)},
                     {"inputs", ParametersJson(program.inputs)},
                     {"outputs", ParametersJson(program.outputs)},
                     {"version", JsonString(absl::StrCat(program.version))},
                     {"model_version", Json(program.model_version)},
                     {"size_bytes", Json(program.size_bytes)},
                     {"device", JsonString(program.device)},
                     {"max_batch", Json(program.max_batch)},
                     {"precision", JsonString(program.precision)}});
}

void PrintModels(const std::vector<ModelStatus>& models, bool json) {
  std::vector<std::string> items;
  Table table;
  for (const ModelStatus& model : models) {
    items.push_back(
        JsonObject({{"name", JsonString(model.name)},
                    {"model_version", Json(model.model_version)},
                    {"path", JsonString(model.path)},
                    {"kind", JsonString(model.kind)},
                    {"state", JsonString(model.state)},
                    {"error", model.error.ok() ? "null" : JsonString(model.error.message)},
                    {"ignored", JsonStrings(model.ignored)}}));
    std::string remark = model.error.message;
    if (!model.ignored.empty()) {
      absl::StrAppend(&remark, remark.empty() ? "" : "; ",
                      "ignored: ", absl::StrJoin(model.ignored, ", "));
    }
    table.push_back({model.name,
                     model.model_version == 0 ? "" : absl::StrCat("v", model.model_version),
                     model.kind, model.state, model.path, remark});
  }
  json ? PrintJson(JsonList(items)) : PrintTable(table);
}

Result<LoadOptions> ReadLoadOptions(const Arguments& arguments, const Client& client) {
  LoadOptions options{.device = arguments.Text("device"),
                      .durable = arguments.Has("durable"),
                      .precision = arguments.Text("precision")};
  TD_ASSIGN_OR_RETURN(options.max_batch, arguments.Integer("max-batch", 0, 0, INT32_MAX));
  if (arguments.Has("weights")) {
    const std::string prefix = TensorName(arguments.Text("weights"));
    TD_ASSIGN_OR_RETURN(const std::vector<TensorInfo> tensors, client.List(prefix));
    for (const TensorInfo& tensor : tensors) {
      if (tensor.name.starts_with(prefix))
        options.weights[tensor.name.substr(prefix.size())] = tensor.name;
    }
    if (options.weights.empty()) {
      return Status{Code::kNotFound, "--weights: no tensor's name starts with " + Quote(prefix)};
    }
  }
  for (const std::string& weight : arguments.All("weight")) {
    const size_t equals = weight.find('=');
    if (equals == std::string::npos) {
      return Usage("--weight is ", Quote(weight), ", but must be INITIALIZER=@TENSOR");
    }
    options.weights[weight.substr(0, equals)] = TensorName(weight.substr(equals + 1));
  }
  return options;
}

Result<ProgramInfo> Load(const Arguments& arguments, const Client& client) {
  TD_ASSIGN_OR_RETURN(const LoadOptions options, ReadLoadOptions(arguments, client));
  const std::string& name = arguments.words()[0];
  const std::string& source = arguments.words()[1];
  if (arguments.Has("all-replicas")) TD_TRY(CheckRereadable(source));
  if (source == "-" || source.starts_with('{') || source.starts_with('[') ||
      absl::EndsWithIgnoreCase(source, ".json")) {
    TD_ASSIGN_OR_RETURN(const Graph graph, ReadGraph(source));
    return client.Load(name, graph, options);
  }
  return client.LoadOnnx(name, source, options,
                         ProgressLine(!arguments.Has("quiet")).call_options());
}

}  // namespace

Status LoadCommand(Arguments& arguments) {
  TD_ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  TD_ASSIGN_OR_RETURN(const ProgramInfo program, Load(arguments, client));
  if (arguments.Has("json")) {
    PrintJson(ProgramJson(program));
  } else if (!arguments.Has("quiet")) {
    PrintLine("loaded ", program.name, Signature(program));
  }
  return {};
}

Status UnloadCommand(Arguments& arguments) {
  TD_ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  for (const std::string& name : arguments.words()) {
    TD_TRY(client.Unload(name));
    if (!arguments.Has("json") && !arguments.Has("quiet")) PrintLine("unloaded ", name);
  }
  if (arguments.Has("json")) PrintJson(JsonObject({{"unloaded", JsonStrings(arguments.words())}}));
  return {};
}

Status ProgramsCommand(Arguments& arguments) {
  TD_ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  TD_ASSIGN_OR_RETURN(const std::vector<ProgramInfo> programs, client.Programs());
  const std::vector<std::string>& words = arguments.words();
  std::vector<std::string> items;
  std::vector<std::string_view> names;
  Table table;
  for (const ProgramInfo& program : programs) {
    names.push_back(program.name);
    if (!words.empty() && program.name != words[0]) continue;
    items.push_back(ProgramJson(program));
    table.push_back({program.name, absl::StrCat("v", program.model_version),
                     FormatBytes(program.size_bytes), Signature(program)});
  }
  if (!words.empty() && items.empty()) {
    return {Code::kNotFound, "there is no program " + Quote(words[0]) + Suggest(words[0], names),
            "PROGRAM_NOT_FOUND", words[0]};
  }
  arguments.Has("json") ? PrintJson(JsonList(items)) : PrintTable(table);
  return {};
}

Status ModelsCommand(Arguments& arguments) {
  TD_ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  TD_ASSIGN_OR_RETURN(const std::vector<ModelStatus> models, client.Models());
  PrintModels(models, arguments.Has("json"));
  return {};
}

Status ReloadCommand(Arguments& arguments) {
  TD_ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  const std::string name = arguments.words().empty() ? "" : arguments.words()[0];
  TD_ASSIGN_OR_RETURN(const std::vector<ModelStatus> models, client.ReloadModels(name));
  PrintModels(models, arguments.Has("json"));
  for (const ModelStatus& model : models) {
    if (name.empty() || model.name == name) {
      TD_TRY(Within(Quote(model.name) + " did not load", model.error));
    }
  }
  return {};
}

}  // namespace tensord::client::cli
