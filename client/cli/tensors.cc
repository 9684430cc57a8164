// The commands on resident tensors.
#include <algorithm>
#include <set>

#include "client/cli/commands.h"
#include "client/cli/connect.h"
#include "client/cli/inputs.h"
#include "client/cli/request.h"
#include "client/cli/results.h"
#include "client/cli/terminal.h"

namespace tensord::client::cli {
namespace {

// A version is a string, as a reader of JSON might round it.
std::string TensorJson(const TensorInfo& info) {
  return JsonObject({{"name", JsonString(info.name)},
                     {"dtype", JsonString(DTypeName(info.type.dtype))},
                     {"shape", FormatDims(info.type.shape)},
                     {"size_bytes", Json(info.size_bytes)},
                     {"device", JsonString(info.device)},
                     {"version", JsonString(absl::StrCat(info.version))},
                     {"idle_seconds", Json(info.idle_seconds)},
                     {"durable", Json(info.durable)}});
}

std::vector<std::string> Names(const Arguments& arguments) {
  std::vector<std::string> names;
  std::set<std::string> seen;
  for (const std::string& word : arguments.words()) {
    if (seen.insert(TensorName(word)).second) names.push_back(TensorName(word));
  }
  return names;
}

// A run reads all its tensors at one instant, and tells their shapes before any bytes, as the
// header of a file needs.
RunRequest ReadTogether(const std::vector<std::string>& names) {
  RunRequest request;
  for (size_t i = 0; i < names.size(); ++i) {
    const std::string input = absl::StrCat("x", i);
    request.inputs.emplace_back(input, Ref{names[i]});
    request.outputs.push_back(absl::StrCat("y", i));
    request.nodes.push_back({.op = "identity", .inputs = {input}, .outputs = {request.outputs[i]}});
  }
  return request;
}

}  // namespace

Status PutCommand(Arguments& arguments) {
  PutOptions options{.device = arguments.Text("device"), .durable = arguments.Has("durable")};
  TD_ASSIGN_OR_RETURN(options.idle_seconds, ReadIdleSeconds(arguments));
  TD_ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  TD_ASSIGN_OR_RETURN(Inputs inputs, Inputs::Create(arguments, Inputs::Untyped::kByTheirLook));
  const std::string name = TensorName(arguments.words()[0]);
  const bool quiet = arguments.Has("quiet");
  std::vector<Input> tensors(1);
  if (arguments.Has("all")) {
    TD_ASSIGN_OR_RETURN(tensors, inputs.OpenAll(arguments.words()[1]));
  } else {
    if (arguments.words()[1] == "_") return Usage("put needs a tensor, and _ stands for none");
    TD_ASSIGN_OR_RETURN(tensors[0].data, inputs.Open(arguments.words()[1]));
  }
  std::vector<std::string> stored;
  for (Input& tensor : tensors) {
    const Input::Data data = std::move(tensor.data);  // Its buffers go when it has been sent.
    TD_ASSIGN_OR_RETURN(const TensorInfo info, client.Put(name + tensor.name, data, options,
                                                          ProgressLine(!quiet).call_options()));
    stored.push_back(TensorJson(info));
    if (!quiet && !arguments.Has("json"))
      PrintLine("stored @", info.name, ": ", Describe(info.type));
  }
  if (arguments.Has("json")) PrintJson(arguments.Has("all") ? JsonList(stored) : stored[0]);
  return {};
}

Status GetCommand(Arguments& arguments) {
  TD_ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  const std::vector<std::string> names = Names(arguments);
  Results results;
  TD_TRY(results.Open(arguments, names));
  {
    ProgressLine progress(results.wants_progress());
    TD_TRY(names.size() == 1
               ? client.Get(names[0], results, progress.call_options())
               : client.Run(ReadTogether(names), results, progress.call_options()).status());
  }
  return results.Finish();
}

Status ListCommand(Arguments& arguments) {
  TD_ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  const std::string prefix = arguments.words().empty() ? "" : Names(arguments)[0];
  TD_ASSIGN_OR_RETURN(const std::vector<TensorInfo> tensors, client.List(prefix));
  if (tensors.empty() && prefix.find_first_of("*?") != std::string::npos) {
    return Usage("no name starts with ", Quote(prefix), "; ls takes a prefix, not a pattern");
  }
  if (arguments.Has("json")) {
    std::vector<std::string> items(tensors.size());
    std::ranges::transform(tensors, items.begin(), TensorJson);
    PrintJson(JsonList(items));
    return {};
  }
  Table table;
  for (const TensorInfo& info : tensors) {
    table.push_back({info.name, Describe(info.type), FormatBytes(info.size_bytes), info.device});
    if (info.durable) table.back().emplace_back("durable");
    if (info.idle_seconds != 0)
      table.back().push_back(absl::StrCat("idle ", info.idle_seconds, "s"));
  }
  PrintTable(table);
  return {};
}

Status RemoveCommand(Arguments& arguments) {
  const std::vector<std::string> names = Names(arguments);
  const std::string prefix = TensorName(arguments.Text("prefix"));
  if (arguments.Has("prefix") ? prefix.empty() : names.empty()) {
    return Usage("rm needs names, or a --prefix that is not empty");
  }
  TD_ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  int deleted = 0;
  std::string missing;
  // The server tells only how many existed, so the names go one by one to learn which did not.
  for (const std::string& name : names) {
    TD_ASSIGN_OR_RETURN(const int count, client.Delete({name}));
    deleted += count;
    if (count == 0) absl::StrAppend(&missing, missing.empty() ? "" : " or ", Quote(name));
  }
  if (!prefix.empty()) {
    TD_ASSIGN_OR_RETURN(const int count, client.Delete({}, prefix));
    deleted += count;
  }
  if (arguments.Has("json")) {
    PrintJson(JsonObject({{"deleted", Json(deleted)}}));
  } else if (!arguments.Has("quiet") && (deleted != 0 || missing.empty())) {
    PrintLine("deleted ", deleted, deleted == 1 ? " tensor" : " tensors");
  }
  if (missing.empty() || arguments.Has("force")) return {};
  const bool pattern = missing.find('*') != std::string::npos;
  const std::string advice = pattern ? "; rm takes no pattern, but a --prefix" : "";
  return {Code::kNotFound, "there is no tensor " + missing + advice, "TENSOR_NOT_FOUND"};
}

}  // namespace tensord::client::cli
