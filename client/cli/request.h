// The request that the words after run, explain or bench describe.
#ifndef TENSORD_CLIENT_CLI_REQUEST_H_
#define TENSORD_CLIENT_CLI_REQUEST_H_

#include "client/cli/arguments.h"
#include "tensord/client.h"

namespace tensord::client::cli {

// Gives --dtype, --shape and --format to an operator that has a parameter of that name. Call it
// before anything reads those flags.
Status YieldFlagsToOperator(Arguments& arguments, const Client& client);

Result<RunRequest> ReadRequest(const Arguments& arguments);

// --idle, rounded up.
Result<uint32_t> ReadIdleSeconds(const Arguments& arguments);

}  // namespace tensord::client::cli

#endif  // TENSORD_CLIENT_CLI_REQUEST_H_
