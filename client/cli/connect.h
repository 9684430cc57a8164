#ifndef TENSORD_CLIENT_CLI_CONNECT_H_
#define TENSORD_CLIENT_CLI_CONNECT_H_

#include "client/cli/arguments.h"
#include "tensord/client.h"

namespace tensord::client::cli {

// From the common flags and their variables.
Result<ConnectOptions> ReadConnectOptions(const Arguments& arguments);
Result<Client> Connect(const ConnectOptions& options);
Result<Client> Connect(const Arguments& arguments);

// A whole file of at most `limit` bytes; "-" is standard input.
Result<std::string> ReadFile(const std::string& path, size_t limit);

}  // namespace tensord::client::cli

#endif  // TENSORD_CLIENT_CLI_CONNECT_H_
