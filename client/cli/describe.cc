// The commands ops, info and health.
#include <algorithm>
#include <thread>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/time/time.h"
#include "client/cli/commands.h"
#include "client/cli/connect.h"
#include "client/cli/terminal.h"
#include "kernels/tensor/shape.h"

namespace tensord::client::cli {
namespace {

std::string ShellWord(std::string_view text) {
  const auto plain = [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("_-.:,@=/", c);
  };
  if (!text.empty() && std::ranges::all_of(text, plain)) return std::string(text);
  return absl::StrCat("'", absl::StrReplaceAll(text, {{"'", "'\\''"}}), "'");
}

std::string Typed(const Value& value) {
  const auto* text = std::get_if<std::string>(&value.data);
  return text == nullptr ? Json(value) : *text;
}

std::string Typed(const Input& input) {
  std::string word = input.name.empty() ? "" : input.name + "=";
  if (const auto* ref = std::get_if<Ref>(&input.data)) return absl::StrCat(word, "@", ref->name);
  const auto* literal = std::get_if<Literal>(&input.data);
  if (literal == nullptr) return word + "_";
  if (literal->dtype || !literal->shape.empty()) {
    absl::StrAppend(&word, DTypeName(literal->dtype.value_or(DType::kFloat32)),
                    literal->shape.empty() ? "" : FormatDims(literal->shape), ":");
  }
  return word + Typed(literal->values);
}

// The command that makes an example's request.
Result<std::string> ExampleCommand(const RunRequest& example) {
  std::vector<std::string> words = {"tensorctl", "run", example.op};
  if (example.op.empty()) {
    words.back() = "--graph";
    TD_ASSIGN_OR_RETURN(words.emplace_back(), GraphToJson({.nodes = example.nodes}));
  }
  for (const Input& input : example.inputs) words.push_back(Typed(input));
  for (const auto& [name, value] : example.attrs)
    words.insert(words.end(), {"--" + name, Typed(value)});
  for (const std::string& name : example.outputs) words.insert(words.end(), {"--select", name});
  std::ranges::transform(words, words.begin(), ShellWord);
  return absl::StrJoin(words, " ");
}

std::string OpJson(const OpInfo& op, const std::string& example) {
  std::vector<std::string> parameters;
  parameters.reserve(op.parameters.size());
  for (const OpInfo::Argument& parameter : op.parameters) {
    parameters.push_back(JsonObject(
        {{"name", JsonString(parameter.name)},
         {"doc", JsonString(parameter.doc)},
         {"required", Json(parameter.required)},
         {"default", parameter.default_value ? Json(*parameter.default_value) : "null"}}));
  }
  JsonFields kernels;
  kernels.reserve(op.kernels.size());
  for (const auto& [device, dtypes] : op.kernels) kernels.emplace_back(device, JsonStrings(dtypes));
  return JsonObject({{"name", JsonString(op.name)},
                     {"doc", JsonString(op.doc)},
                     {"parameters", JsonList(parameters)},
                     {"outputs", JsonStrings(op.outputs)},
                     {"kernels", JsonObject(kernels)},
                     {"example", JsonString(example)}});
}

void PrintOp(const OpInfo& op, const std::string& example) {
  PrintWrapped(op.name + ": ", op.doc);
  Print("\nParameters:\n");
  size_t width = 0;
  for (const OpInfo::Argument& parameter : op.parameters)
    width = std::max(width, parameter.name.size());
  for (const OpInfo::Argument& parameter : op.parameters) {
    std::string lead = "  " + parameter.name;
    lead.resize(width + 4, ' ');
    std::string doc = parameter.doc;
    if (parameter.default_value) {
      absl::StrAppend(&doc, " Default: ", Typed(*parameter.default_value), ".");
    } else if (!parameter.required) {
      doc += " Optional.";
    }
    PrintWrapped(lead, doc);
  }
  Print("\n");
  PrintWrapped("Outputs: ", absl::StrJoin(op.outputs, ", "));
  for (const auto& [device, dtypes] : op.kernels) {
    PrintWrapped(absl::StrCat("On ", device, ": "), absl::StrJoin(dtypes, ", "));
  }
  Print("\nExample:\n");
  PrintLine("  ", example);
}

// The server gives bare numbers; the flag's name tells the unit.
std::string Limit(std::string_view flag, uint64_t value) {
  if (flag.ends_with("memory") || flag.ends_with("size")) return FormatBytes(value);
  if (flag.ends_with("timeout") || flag.ends_with("wait") || flag.ends_with("delay")) {
    return absl::FormatDuration(absl::Milliseconds(static_cast<double>(value)));
  }
  return absl::StrCat(value);
}

}  // namespace

Status OpsCommand(Arguments& arguments) {
  TD_ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  const OpFilter filter{.op = arguments.words().empty() ? "" : arguments.words()[0],
                        .device = arguments.Text("device"),
                        .dtype = arguments.Text("dtype")};
  TD_ASSIGN_OR_RETURN(const std::vector<OpInfo> ops, client.Ops(filter));
  if (ops.empty() && !filter.op.empty()) {
    return {Code::kUnimplemented, Quote(filter.op) + " has no kernel for that device and dtype"};
  }
  const bool json = arguments.Has("json");
  std::vector<std::string> items;
  Table table;
  for (const OpInfo& op : ops) {
    TD_ASSIGN_OR_RETURN(const std::string example, ExampleCommand(op.example));
    if (json) {
      items.push_back(OpJson(op, example));
    } else if (!filter.op.empty()) {
      PrintOp(op, example);
    } else {
      const size_t stop = op.doc.find(". ");
      table.push_back({op.name, stop == std::string::npos ? op.doc : op.doc.substr(0, stop + 1)});
    }
  }
  json ? PrintJson(JsonList(items)) : PrintTable(table);
  return {};
}

Status InfoCommand(Arguments& arguments) {
  TD_ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  TD_ASSIGN_OR_RETURN(const ServerInfo info, client.Info());
  std::vector<std::string> devices;
  JsonFields limits;
  Table table = {
      {"address", client.address()}, {"version", info.version}, {"instance", info.instance}};
  for (const ServerInfo::Device& device : info.devices) {
    devices.push_back(JsonObject({{"name", JsonString(device.name)},
                                  {"description", JsonString(device.description)},
                                  {"memory_bytes", Json(device.memory_bytes)},
                                  {"memory_used_bytes", Json(device.memory_used_bytes)}}));
    table.push_back(
        {device.name, absl::StrCat(device.description, "; ", FormatBytes(device.memory_used_bytes),
                                   " of ", FormatBytes(device.memory_bytes), " in use")});
  }
  if (!info.shared_memory.empty()) table.push_back({"--shared-memory", info.shared_memory});
  for (const auto& [flag, value] : info.limits) {
    limits.emplace_back(flag, Json(value));
    table.push_back({"--" + flag, Limit(flag, value)});
  }
  if (!arguments.Has("json")) {
    PrintTable(table);
    return {};
  }
  PrintJson(JsonObject({{"address", JsonString(client.address())},
                        {"version", JsonString(info.version)},
                        {"instance", JsonString(info.instance)},
                        {"devices", JsonList(devices)},
                        {"shared_memory", JsonString(info.shared_memory)},
                        {"limits", JsonObject(limits)}}));
  return {};
}

Status HealthCommand(Arguments& arguments) {
  using Clock = std::chrono::steady_clock;
  using std::chrono::milliseconds;
  TD_ASSIGN_OR_RETURN(const milliseconds wait, arguments.Time("wait", {}));
  TD_ASSIGN_OR_RETURN(ConnectOptions options, ReadConnectOptions(arguments));
  // A probe should tell how things are now, and must not hang with its server.
  if (!arguments.Has("retries")) options.retries = 0;
  if (!arguments.Has("timeout")) options.timeout = std::chrono::seconds(10);
  const Clock::time_point end = Clock::now() + wait;
  for (;; std::this_thread::sleep_for(milliseconds(100))) {
    // A new connection each time, as a failed one waits ever longer before it tries again.
    TD_ASSIGN_OR_RETURN(const Client client, Connect(options));
    const Result<bool> serving = client.Health();
    const Code code = serving.status().code;
    const bool may_come_up =
        serving.ok() ? !*serving : code == Code::kUnavailable || code == Code::kDeadlineExceeded;
    if (may_come_up && Clock::now() < end) continue;
    TD_TRY(serving.status());
    const std::string_view state = *serving ? "SERVING" : "NOT_SERVING";
    if (arguments.Has("json")) {
      PrintJson(JsonObject({{"status", JsonString(state)}}));
    } else if (!arguments.Has("quiet")) {
      PrintLine(state);
    }
    if (*serving) return {};
    return {Code::kUnavailable, client.address() + " is not serving", "NOT_SERVING"};
  }
}

}  // namespace tensord::client::cli
