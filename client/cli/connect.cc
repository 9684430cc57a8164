#include "client/cli/connect.h"

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <system_error>

#include "absl/strings/ascii.h"

namespace tensord::client::cli {
namespace {

constexpr size_t kLargestSecret = size_t{16} << 20;

std::string FlagOrVariable(const Arguments& arguments, std::string_view flag, const char* name) {
  const char* const variable = std::getenv(name);
  return arguments.Has(flag) || variable == nullptr ? arguments.Text(flag) : variable;
}

// An empty file must not pass for a flag that was left out.
Result<std::string> ReadSecret(std::string_view flag, const std::string& path) {
  if (path.empty()) return std::string();
  Result<std::string> text = ReadFile(path, kLargestSecret);
  if (!text.ok()) return Within(flag, text.status());
  if (absl::StripAsciiWhitespace(*text).empty()) return FileError(flag, ": ", path, " is empty");
  return text;
}

// Each command is a new process, which must know of the earlier ones to call a tensor lost.
std::string NotesFile() {
  for (const auto& [variable, rest] :
       {std::pair("XDG_STATE_HOME", ""), std::pair("HOME", "/.local/state")}) {
    const char* const folder = std::getenv(variable);
    if (folder != nullptr && *folder == '/') return absl::StrCat(folder, rest, "/tensord/stored");
  }
  return "";
}

}  // namespace

Result<std::string> ReadFile(const std::string& path, size_t limit) {
  const auto failure = [&] {
    return FileError(path, ": ", std::generic_category().message(errno));
  };
  const std::unique_ptr<FILE, int (*)(FILE*)> opened(
      path == "-" ? nullptr : std::fopen(path.c_str(), "rbe"), std::fclose);
  FILE* const file = path == "-" ? stdin : opened.get();
  if (file == nullptr) return failure();
  std::string text;
  std::array<char, 1 << 16> piece;
  while (const size_t count = std::fread(piece.data(), 1, piece.size(), file)) {
    text.append(piece.data(), count);
    if (text.size() > limit) return FileError(path, " is larger than ", FormatBytes(limit));
  }
  if (std::ferror(file) != 0) return failure();
  return text;
}

Result<ConnectOptions> ReadConnectOptions(const Arguments& arguments) {
  // An unset shell variable must not send the call to another server, or without TLS.
  for (const std::string_view flag : {"address", "routing-key", "shared-memory-dir", "token-file",
                                      "tls-ca", "tls-cert", "tls-key"}) {
    if (arguments.Has(flag) && arguments.Text(flag).empty()) return Usage("--", flag, " is empty");
  }
  ConnectOptions options{.address = arguments.Text("address"), .notes_file = NotesFile()};
  if (arguments.Has("routing-key") && arguments.Has("no-routing-key")) {
    return Usage("give either --routing-key or --no-routing-key");
  }
  if (arguments.Has("routing-key") || arguments.Has("no-routing-key")) {
    options.routing_key = arguments.Text("routing-key");
  }
  if (arguments.Has("shared-memory") || arguments.Has("shared-memory-dir")) {
    options.shared_memory = SharedMemoryOptions{.folder = arguments.Text("shared-memory-dir")};
  }
  TD_ASSIGN_OR_RETURN(options.timeout, arguments.Time("timeout", options.timeout));
  TD_ASSIGN_OR_RETURN(options.connect_timeout,
                      arguments.Time("connect-timeout", options.connect_timeout));
  TD_ASSIGN_OR_RETURN(options.retries, arguments.Integer("retries", options.retries, 0, 1000));

  options.token = FlagOrVariable(arguments, "token", "TENSORD_TOKEN");
  if (arguments.Has("token-file")) {
    if (arguments.Has("token")) return Usage("give either --token or --token-file");
    TD_ASSIGN_OR_RETURN(options.token, ReadSecret("--token-file", arguments.Text("token-file")));
    absl::StripAsciiWhitespace(&options.token);
  }

  TlsOptions tls{.server_name = arguments.Text("tls-server-name")};
  TD_ASSIGN_OR_RETURN(
      tls.ca, ReadSecret("--tls-ca", FlagOrVariable(arguments, "tls-ca", "TENSORD_TLS_CA")));
  TD_ASSIGN_OR_RETURN(tls.certificate, ReadSecret("--tls-cert", arguments.Text("tls-cert")));
  TD_ASSIGN_OR_RETURN(tls.key, ReadSecret("--tls-key", arguments.Text("tls-key")));
  if (arguments.Has("tls") || arguments.Has("tls-server-name") || !tls.ca.empty() ||
      !tls.certificate.empty() || !tls.key.empty()) {
    options.tls = std::move(tls);
  }
  return options;
}

Result<Client> Connect(const ConnectOptions& options) {
  Result<Client> client = Client::Connect(options);
  if (!client.ok()) return Usage(client.status().message);
  return client;
}

Result<Client> Connect(const Arguments& arguments) {
  if (const std::optional<Client>& replica = arguments.replica()) return *replica;
  TD_ASSIGN_OR_RETURN(const ConnectOptions options, ReadConnectOptions(arguments));
  return Connect(options);
}

}  // namespace tensord::client::cli
