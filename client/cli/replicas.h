// --all-replicas: a command once for each address of a name, with each one's outcome.
#ifndef TENSORD_CLIENT_CLI_REPLICAS_H_
#define TENSORD_CLIENT_CLI_REPLICAS_H_

#include <string>

#include "client/cli/arguments.h"

namespace tensord::client::cli {

// Goes on after a replica has failed, and then fails with the code of the first that did.
Status RunOnAllReplicas(const Arguments& arguments);

// Each replica has its turn at a file, so this fails for one that can be read only once.
Status CheckRereadable(const std::string& path);

}  // namespace tensord::client::cli

#endif  // TENSORD_CLIENT_CLI_REPLICAS_H_
