#ifndef TENSORD_SERVER_RPC_CREDENTIALS_H_
#define TENSORD_SERVER_RPC_CREDENTIALS_H_

#include <functional>
#include <memory>

#include "grpcpp/security/server_credentials.h"
#include "server/access/access.h"

namespace tensord {

// What the port is guarded by: TLS with the certificates that `access` has at each handshake, and
// a gate that turns away each call without a valid token, but those of health. The gate sees a
// call as soon as its headers are in, before gRPC reads the payload of even a unary method.
// `on_refusal` gets the method's path, on any thread. `access` outlives the server.
std::shared_ptr<grpc::ServerCredentials> MakeCredentials(
    const Access& access, std::function<void(std::string_view)> on_refusal);

}  // namespace tensord

#endif  // TENSORD_SERVER_RPC_CREDENTIALS_H_
