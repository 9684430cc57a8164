#include <cstdlib>
#include <new>

#include "absl/log/globals.h"
#include "client/cli/commands.h"
#include "client/cli/replicas.h"
#include "client/cli/terminal.h"

namespace tensord::client::cli {
namespace {

// Scripts rely on these; docs/tensorctl.md lists them.
int ExitCode(const Status& status) {
  if (status.reason == kUsage) return 2;
  if (status.reason == kFileError) return 10;
  switch (status.code) {
    case Code::kOk: return 0;
    case Code::kInvalidArgument:
    case Code::kOutOfRange: return 3;
    case Code::kNotFound: return 4;
    case Code::kUnavailable: return 5;
    case Code::kDeadlineExceeded: return 6;
    case Code::kResourceExhausted: return 7;
    case Code::kUnimplemented:
    case Code::kFailedPrecondition: return 8;
    case Code::kUnauthenticated:
    case Code::kPermissionDenied: return 9;
    default: return 1;
  }
}

Status Dispatch(Arguments& arguments) {
  const Command* const command = arguments.command();
  const size_t count = arguments.words().size();
  if (arguments.Has("version")) {
    Print("tensorctl " TENSORD_VERSION "\n");
    return {};
  }
  if (arguments.Has("help")) {
    if (command != nullptr && command->words == Command::Words::kRun && count != 0 &&
        !arguments.Has("program") && !arguments.Has("graph")) {
      return OpsCommand(arguments);
    }
    PrintHelp(command);
    return {};
  }
  if (command == nullptr) return Usage("a command is needed; `tensorctl help` lists them");
  if (count < command->fewest_words || count > command->most_words) {
    return Usage(count < command->fewest_words ? "too few" : "too many",
                 " arguments; usage: tensorctl ", command->name, " ", command->usage);
  }
  if (arguments.Has("all-replicas")) return RunOnAllReplicas(arguments);
  return command->run(arguments);
}

int Main(std::span<const std::string> words) {
  // gRPC and protobuf would log what the error says anyway, with the peer's text as it came.
  if (std::getenv("GRPC_VERBOSITY") == nullptr) {
    absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);
  }
  if (!words.empty() && words[0] == "__complete") {
    Complete(words.subspan(1));
    return ExitCode(FlushOutput());
  }
  Arguments arguments;
  Status status = arguments.Parse(words);
  try {
    if (status.ok()) status = Dispatch(arguments);
  } catch (const std::bad_alloc&) {
    status = {Code::kResourceExhausted, "this process ran out of memory"};
  }
  if (Status flushed = FlushOutput(); status.ok()) status = std::move(flushed);
  if (!status.ok()) PrintError(status, arguments.Has("json"), ExitCode(status));
  return ExitCode(status);
}

}  // namespace
}  // namespace tensord::client::cli

int main(int count, char** words) {
  // All is flushed, and gRPC's threads may still use what static destructors would free.
  std::quick_exit(tensord::client::cli::Main(std::vector<std::string>(words + 1, words + count)));
}
