#include "client/cli/replicas.h"

#include <sys/stat.h>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "client/cli/connect.h"
#include "client/cli/terminal.h"

namespace tensord::client::cli {
namespace {

// `printed` is safe for a terminal already.
void PrintOutcome(const std::string& address, std::string_view printed, const Status& status,
                  bool quiet) {
  if (printed.empty() && status.ok() && !quiet) printed = "done";
  for (const std::string_view line : absl::StrSplit(printed, '\n', absl::SkipEmpty())) {
    Print(absl::StrCat(Safe(address), ": ", line, "\n"));
  }
  (void)FlushOutput();  // Keeps the order of the two streams. Main reports a failure.
  if (!status.ok()) PrintError(Within(address, status), /*json=*/false, 0);
}

std::string OutcomeJson(const std::string& address, std::string_view printed,
                        const Status& status) {
  printed = absl::StripAsciiWhitespace(printed);
  return JsonObject({{"address", JsonString(address)},
                     {"result", printed.empty() ? "null" : std::string(printed)},
                     {"error", status.ok() ? "null" : JsonObject(ErrorFields(status))}});
}

}  // namespace

Status RunOnAllReplicas(const Arguments& arguments) {
  if (arguments.Has("routing-key")) return Usage("give either --all-replicas or --routing-key");
  TD_ASSIGN_OR_RETURN(const ConnectOptions options, ReadConnectOptions(arguments));
  const Result<std::vector<Client>> replicas = Client::ConnectReplicas(options);
  if (replicas.status().code == Code::kInvalidArgument) return Usage(replicas.status().message);
  TD_TRY(replicas.status());

  std::vector<std::string> items;
  std::vector<Status> failures;
  for (const Client& replica : *replicas) {
    Arguments own = arguments;
    own.set_replica(replica);
    std::string printed;
    Status status;
    {
      const Capture capture(printed);
      status = arguments.command()->run(own);
    }
    // A mistake on this side would be the same for every replica.
    if (items.empty() && (status.reason == kUsage || status.reason == kFileError)) return status;
    items.push_back(OutcomeJson(replica.address(), printed, status));
    if (!arguments.Has("json")) {
      PrintOutcome(replica.address(), printed, status, arguments.Has("quiet"));
    }
    if (!status.ok()) failures.push_back(std::move(status));
  }
  if (arguments.Has("json")) PrintJson(JsonList(items));
  if (failures.empty()) return {};
  return {failures[0].code, absl::StrCat(failures.size(), " of ", items.size(), " replicas failed"),
          "REPLICAS_FAILED"};
}

Status CheckRereadable(const std::string& path) {
  struct stat facts = {};
  if (path != "-" &&
      (stat(path.c_str(), &facts) != 0 || S_ISREG(facts.st_mode) || S_ISDIR(facts.st_mode))) {
    return {};  // Opening it says what else is wrong.
  }
  return Usage("--all-replicas reads an input once for each replica, but ",
               path == "-" ? "standard input" : path, " can be read only once; save it in a file");
}

}  // namespace tensord::client::cli
