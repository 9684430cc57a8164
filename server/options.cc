#include "server/options.h"

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <iostream>

#include "CLI/CLI.hpp"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "kernels/tensor/error.h"
#include "server/config_file.h"
#include "server/flag_readers.h"
#include "server/quantities.h"

namespace tensord {
namespace {

using flags::Address, flags::Count, flags::Fraction, flags::Guarding, flags::OneOf, flags::Reader,
    flags::Size, flags::Switch, flags::Time, flags::Url;

struct Flag {
  std::string group;
  std::string name;
  std::string default_text;
  Reader reader;
  std::string help;
};

// For a flag whose "auto" stands for one text with tokens, and another without. It must come after
// the flags of the tokens.
Reader ByTokens(const Options& o, Reader reader, const char* with, const char* without) {
  reader.parse = [=, &o, parse = reader.parse](const std::string& text) {
    return parse(text != "auto" ? text : o.access.has_tokens() ? with : without);
  };
  return reader;
}

Reader Folder(std::string& to) {
  return {"FOLDER", "a folder", [&to](const std::string& text) { return to = text, true; }};
}

bool ParseDevices(const std::string& text, DeviceChoice& to) {
  to = {};
  if (text == "auto") return true;
  to.gpus = DeviceChoice::Gpus::kNone;
  bool all = false;
  for (std::string_view name : absl::StrSplit(text, ',')) {
    name = absl::StripAsciiWhitespace(name);
    if (name == "cpu") continue;
    to.gpus = DeviceChoice::Gpus::kRequired;
    int ordinal = 0;
    if (name == "cuda") {
      all = true;
    } else if (!name.starts_with("cuda:") || !absl::SimpleAtoi(name.substr(5), &ordinal) ||
               ordinal < 0) {
      return false;
    } else if (std::ranges::count(to.ordinals, ordinal) == 0) {
      to.ordinals.push_back(ordinal);
    }
  }
  if (all) to.ordinals.clear();
  return true;
}

std::vector<Flag> Flags(Options& o, int available_threads) {
  constexpr uint64_t kKiB = 1024;
  constexpr uint64_t kMiB = kKiB * kKiB;
  constexpr uint64_t kHuge = uint64_t{1} << 60;
  const Reader devices = {"LIST", "auto, cpu, cuda, or a list such as cuda:0,cuda:1",
                          [&o](const std::string& text) { return ParseDevices(text, o.devices); }};
  const Reader shared_folder = {"FOLDER", "a folder, and needs --listen unix:PATH",
                                [&o](const std::string& text) {
                                  o.shared_memory = text;
                                  return text.empty() || o.listen.starts_with("unix:");
                                }};
  return {
      {"Addresses", "listen", "127.0.0.1:50051", Address(o.listen, false),
       "Where to serve gRPC: HOST:PORT or unix:PATH. Port 0 picks a free one. Beyond loopback it "
       "needs a token, --tls-client-ca or --no-auth."},
      {"Addresses", "metrics-listen", "127.0.0.1:9464", Address(o.metrics_listen, true),
       "Where to serve Prometheus metrics, at /metrics: HOST:PORT or off."},

      {"Access", "token", "", Guarding(o.access.token, "TOKEN"),
       "Every call but health must carry \"authorization: Bearer TOKEN\". Prefer the variable, "
       "which other users cannot see."},
      {"Access", "token-file", "", Guarding(o.access.token_file, "FILE"),
       "A TOML file with a [name] for each holder, and below it token = \"...\" and perhaps quota "
       "= "
       "\"8GiB\", read-only = true or admin = true. Each name has tensors and programs of its own. "
       "Read again when it changes."},
      {"Access", "tls-cert", "", Guarding(o.access.tls_cert, "FILE"),
       "The server's certificate and its chain, in PEM. All three files are read again when they "
       "change."},
      {"Access", "tls-key", "", Guarding(o.access.tls_key, "FILE"), "Its private key."},
      {"Access", "tls-client-ca", "", Guarding(o.access.tls_client_ca, "FILE"),
       "Clients must show a certificate that one of these authorities has signed."},
      {"Access", "no-auth", "", Switch(o.access.no_auth),
       "Listens beyond loopback though there is no authentication."},

      {"Connections", "max-connections", "auto",
       Count(o.transport.max_connections, 1 << 24,
             std::min<uint64_t>(10000, OpenFileLimit() / 4 * 3)),
       "Those beyond it are closed at once. auto: 10000, or three quarters of the limit on open "
       "files."},
      {"Connections", "max-connection-streams", "4096",
       Count(o.transport.max_connection_streams, 1 << 24),
       "Calls open at one time on one connection; its client holds the others back."},
      {"Connections", "stream-window", "auto",
       ByTokens(o, Size(o.transport.stream_window, 64 * kKiB, 1024 * kMiB), "256KiB", "4MiB"),
       "What a call may send before the server reads it. auto: 4MiB, or 256KiB with tokens."},
      {"Connections", "handshake-timeout", "10s", Time(o.transport.handshake_timeout, false),
       "How long a new connection has for TLS and for HTTP/2's first frame."},
      {"Connections", "idle-timeout", "auto",
       ByTokens(o, Time(o.transport.idle_timeout, true), "5m", "0"),
       "Closes a connection that has had no call for so long; clients connect again. 0: never. "
       "auto: 5m with tokens, and else 0."},

      {"Models", "model-dir", "", Folder(o.model_dir),
       "Loads the .onnx, .json and .safetensors files there, and the models in Triton's layout. "
       "SIGHUP loads what has changed."},

      {"Durability", "data-dir", "", Folder(o.data_dir),
       "Keeps durable tensors and programs there, and serves them again after a restart."},
      {"Durability", "max-data-size", "1TiB", Size(o.max_data_size, kKiB, kHuge),
       "The files of all durable tensors and programs. Logs and folding may take twice as much "
       "again."},

      {"Shared memory", "shared-memory", "", shared_folder,
       "Lets clients on a Unix socket pass tensors through the files of this folder, such as "
       "/dev/shm."},
      {"Shared memory", "max-shared-memory", "16GiB", Size(o.max_shared_memory, kKiB, kHuge),
       "The regions that are mapped at one time."},

      {"Resources", "threads", "auto", Count(o.threads, 4096, available_threads),
       "Threads that compute. auto: what the affinity mask and the cgroup allow."},
      {"Resources", "time-slice", "2ms", Time(o.time_slice, false),
       "How long a run keeps a thread that a much shorter one waits for. Other clients wait for up "
       "to 25 times that."},
      {"Resources", "devices", "auto", devices,
       "auto: every GPU there is. cpu: none. cuda, or cuda:0,cuda:1: all or these, or refuse to "
       "start. The CPU always serves too."},
      {"Resources", "max-memory", "auto",
       Size(o.max_memory, kMiB, kHuge, AvailableMemory() / 4 * 3),
       "Host memory for resident tensors and runs, as 512MiB or 8G. auto: three quarters of the "
       "machine's or the cgroup's."},
      {"Resources", "max-gpu-memory", "auto", Size(o.max_gpu_memory, kKiB, kHuge, 0),
       "Memory to use on each GPU. auto: nearly all that is free."},
      {"Resources", "gpu-timeout", "60s", Time(o.gpu_timeout, false),
       "A GPU whose work makes no progress for this long counts as lost, and the server exits."},
      {"Resources", "optimize", "on", OneOf(o.optimize, {{"on", true}, {"off", false}}),
       "off runs each operator by itself, with no folding, fusion or reuse of buffers: a way to "
       "tell whether those are to blame for a result."},

      {"Limits", "max-message-size", "256MiB", Size(o.max_message_size, kKiB, 2047 * kMiB),
       "One request, or one reply of Run. Chunked tensors may be of any size."},
      {"Limits", "max-values-size", "16MiB", Size(o.max_values_size, kKiB, 1024 * kMiB),
       "What one message holds beside tensor bytes: values (11 bytes a number), attributes, nodes "
       "and names."},
      {"Limits", "max-receive-memory", "auto", Size(o.max_receive_memory, 16 * kMiB, kHuge, 0),
       "Messages that are being received or wait, beside --max-memory. auto: an eighth of that, "
       "and "
       "at least room for two of the largest."},
      {"Limits", "max-resident-memory", "auto", Size(o.max_resident_memory, kKiB, kHuge, 0),
       "The part of --max-memory that resident tensors and programs may hold. auto: 15/16."},
      {"Limits", "max-streams", "16384", Count(o.max_streams, 1 << 24),
       "RunStream, ModelStreamInfer and ShareMemory calls that are open."},
      {"Limits", "max-requests", "4096", Count(o.max_requests, 1 << 24),
       "Runs and loads under way at one time, those that wait included."},
      {"Limits", "max-rank", "16", Count(o.max_rank, 16), "Axes of a run's input or output."},
      {"Limits", "max-nesting", "16", Count(o.max_nesting, 16),
       "Bodies of if, loop and scan within each other."},
      {"Limits", "max-nodes", "100000", Count(o.max_nodes, 1 << 20), "Nodes in a graph."},
      {"Limits", "max-outputs", "16384", Count(o.max_outputs, 1 << 20),
       "Outputs of a run or of one node."},
      {"Limits", "max-iterations", "1000000", Count(o.max_iterations, 1 << 30),
       "Turns of all the loops and scans of one run."},
      {"Limits", "max-run-time", "10m", Time(o.max_run_time, false),
       "How long a run may take once it has its memory and inputs."},
      {"Limits", "max-name-size", "512", Count(o.max_name_size, 512),
       "Bytes in the name of a new tensor or program."},
      {"Limits", "max-programs", "10000", Count(o.max_programs, 1 << 24),
       "Programs that clients have loaded."},
      {"Limits", "max-tensors", "1000000", Count(o.max_tensors, 1 << 30), "Resident tensors."},
      {"Limits", "max-backlog", "5s", Time(o.max_backlog, false),
       "A run is UNAVAILABLE at once if those ahead of it would take longer than this."},
      {"Limits", "max-queue-wait", "30s", Time(o.max_queue_wait, true),
       "How long a run waits for memory before it is UNAVAILABLE."},
      {"Limits", "stall-timeout", "60s", Time(o.stall_timeout, false),
       "How far a client may fall behind in sending the chunks it owes, or in reading its reply."},
      {"Limits", "min-transfer-rate", "64KiB", Size(o.min_transfer_rate, 1, kHuge),
       "The bytes a second at which it does not fall behind."},

      {"Stopping", "drain-delay", "0s", Time(o.drain_delay, true),
       "After SIGTERM, how long to serve on while health says NOT_SERVING."},
      {"Stopping", "drain-timeout", "30s", Time(o.drain_timeout, true),
       "How long admitted runs then have to finish before they are cancelled."},

      {"Logging", "log-level", "info",
       OneOf<LogLevel>(o.log_level, {{"debug", LogLevel::kDebug},
                                     {"info", LogLevel::kInfo},
                                     {"warn", LogLevel::kWarn},
                                     {"error", LogLevel::kError}}),
       "warn logs each slow request, info each failed one too, and debug every run."},
      {"Logging", "log-format", "text", OneOf<bool>(o.log_json, {{"text", false}, {"json", true}}),
       "One line an entry, on standard error."},
      {"Logging", "slow-request", "1s", Time(o.slow_request, true),
       "A run or call that takes this long is logged."},
      {"Logging", "otlp-endpoint", "", Url(o.otlp_endpoint),
       "Sends OpenTelemetry traces to this collector, over gRPC."},
      {"Logging", "trace-ratio", "1", Fraction(o.trace_ratio),
       "The part of calls that is traced, among those that bring no traceparent."},
  };
}

std::string VariableOf(std::string_view flag) {
  return "TENSORD_" + absl::AsciiStrToUpper(absl::StrReplaceAll(flag, {{"-", "_"}}));
}

// An empty variable counts as unset.
std::optional<std::string> FromEnvironment(std::string_view flag) {
  const char* value = std::getenv(VariableOf(flag).c_str());  // NOLINT(concurrency-mt-unsafe)
  return value != nullptr && *value != '\0' ? std::optional<std::string>(value) : std::nullopt;
}

absl::Status Apply(const std::vector<Flag>& flags, const CLI::App& app) {
  const auto from_command_line = [&](const std::string& name) -> std::optional<std::string> {
    const CLI::Option& option = *app.get_option("--" + name);
    return option.empty() ? std::nullopt : std::optional(option.results().back());
  };
  std::optional<std::string> path = from_command_line("config");
  if (!path) path = FromEnvironment("config");
  std::map<std::string, std::string> file;
  if (path) {
    std::vector<std::string_view> keys;
    keys.reserve(flags.size());
    for (const Flag& flag : flags) keys.emplace_back(flag.name);
    TD_ASSIGN_OR_RETURN(file, ReadConfigFile(*path, keys));
  }
  for (const Flag& flag : flags) {
    std::string source = "--" + flag.name;
    std::optional<std::string> text = from_command_line(flag.name);
    if (!text) {
      text = FromEnvironment(flag.name);
      source = VariableOf(flag.name);
    }
    if (!text && file.contains(flag.name)) {
      text = file[flag.name];
      source = absl::StrCat(path.value_or(""), ": ", flag.name);
    }
    if ((text == "" && flag.reader.refuses_empty) ||
        !flag.reader.parse(text.value_or(flag.default_text))) {
      return Invalid(source, " is ", Quote(text.value_or("")), ", but must be ",
                     flag.reader.wanted);
    }
  }
  return absl::OkStatus();
}

// Works out the sizes whose "auto" depends on other flags.
void DeriveSizes(Options& o) {
  const uint64_t most_resident = o.max_memory - o.max_memory / 16;
  if (o.max_resident_memory == 0 || o.max_resident_memory > most_resident) {
    o.max_resident_memory = most_resident;
  }
  if (o.max_receive_memory != 0) return;
  constexpr uint64_t kForSmallMessages = uint64_t{64} << 20;
  const uint64_t largest = std::min(o.max_message_size, o.max_memory);
  o.max_receive_memory = std::max(o.max_memory / 8, 2 * largest + kForSmallMessages);
}

void HideTokens(absl::Span<char*> arguments) {
  constexpr std::string_view kJoined = "--token=";
  for (size_t i = 1; i < arguments.size(); ++i) {
    const std::string_view argument = arguments[i];
    const bool follows = std::string_view(arguments[i - 1]) == "--token";
    if (!follows && !argument.starts_with(kJoined)) continue;
    std::fill(arguments[i] + (follows ? 0 : kJoined.size()), arguments[i] + argument.size(), '*');
  }
}

// Names only flags, since the value after a misspelt one may be a token.
std::string DescribeSurplus(const std::vector<std::string>& surplus,
                            const std::vector<Flag>& flags) {
  for (const std::string& argument : surplus) {
    if (!argument.starts_with("--")) continue;
    std::vector<std::string_view> names = {"config"};
    for (const Flag& flag : flags) names.emplace_back(flag.name);
    const std::string name = argument.substr(0, argument.find('='));
    return absl::StrCat("there is no flag ", Quote(name), Suggest(name.substr(2), names));
  }
  return "an argument is neither a --flag nor a flag's value; --help lists the flags";
}

}  // namespace

std::map<std::string, uint64_t> Options::Limits() const {
  std::map<std::string, uint64_t> limits = {
      {"threads", threads},
      {"max-connections", transport.max_connections},
      {"max-connection-streams", transport.max_connection_streams},
      {"stream-window", transport.stream_window},
      {"handshake-timeout", absl::ToInt64Milliseconds(transport.handshake_timeout)},
      {"idle-timeout", absl::ToInt64Milliseconds(transport.idle_timeout)},
      {"max-memory", max_memory},
      {"max-message-size", max_message_size},
      {"max-values-size", max_values_size},
      {"max-requests", max_requests},
      {"max-receive-memory", max_receive_memory},
      {"max-resident-memory", max_resident_memory},
      {"max-streams", max_streams},
      {"max-rank", max_rank},
      {"max-nesting", max_nesting},
      {"max-name-size", max_name_size},
      {"max-programs", max_programs},
      {"min-transfer-rate", min_transfer_rate},
      {"max-run-time", absl::ToInt64Milliseconds(max_run_time)},
      {"max-backlog", absl::ToInt64Milliseconds(max_backlog)},
      {"time-slice", absl::ToInt64Milliseconds(time_slice)},
      {"max-nodes", max_nodes},
      {"max-outputs", max_outputs},
      {"max-iterations", max_iterations},
      {"max-tensors", max_tensors},
      {"max-queue-wait", absl::ToInt64Milliseconds(max_queue_wait)},
      {"stall-timeout", absl::ToInt64Milliseconds(stall_timeout)},
      {"gpu-timeout", absl::ToInt64Milliseconds(gpu_timeout)},
  };
  if (max_gpu_memory != 0) limits["max-gpu-memory"] = max_gpu_memory;
  if (!data_dir.empty()) limits["max-data-size"] = max_data_size;
  if (!shared_memory.empty()) limits["max-shared-memory"] = max_shared_memory;
  return limits;
}

std::variant<Options, int> ParseOptions(int argc, char** argv, int available_threads) {
  constexpr int kUsageError = 2;
  Options options;
  const std::vector<Flag> flags = Flags(options, available_threads);
  CLI::App app("Runs tensor operations on this machine's CPUs and GPUs, over gRPC.", "tensord");
  app.set_version_flag("--version", "tensord " TENSORD_VERSION);
  app.option_defaults()->take_last();
  app.add_option("--config", "A TOML file whose keys are the flags below.")->type_name("FILE");
  for (const Flag& flag : flags) {
    if (flag.reader.type.empty()) {
      app.add_flag("--" + flag.name)->description(flag.help)->group(flag.group);
      continue;
    }
    app.add_option("--" + flag.name, flag.help)
        ->group(flag.group)
        ->type_name(flag.reader.type)
        ->default_str(flag.default_text);
  }
  app.footer(
      "Each flag is also a variable (--max-memory is TENSORD_MAX_MEMORY) and a key of the config "
      "file (max-memory = \"8G\"). A flag beats a variable, which beats the file.");
  app.allow_extras();
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsageError;
  }
  HideTokens(absl::MakeSpan(argv, argc));
  const std::vector<std::string> surplus = app.remaining();
  if (const absl::Status status =
          surplus.empty() ? Apply(flags, app) : Invalid(DescribeSurplus(surplus, flags));
      !status.ok()) {
    std::cerr << "tensord: " << status.message() << '\n';
    return kUsageError;
  }
  DeriveSizes(options);
  return options;
}

}  // namespace tensord
