// gRPC would inflate a compressed message whole, however large it gets, and only then look at its
// size. So it is told to leave them as they are.
#ifndef TENSORD_SERVER_RPC_INFLATE_H_
#define TENSORD_SERVER_RPC_INFLATE_H_

#include "server/rpc/service.h"

namespace tensord {

// Inflates a gzip or deflate message in the pool, and calls `done` there. It stops at
// --max-message-size, and the result counts against --max-receive-memory for as long as it lives.
void Inflate(Service& service, const Caller& caller, absl::Cord packed,
             absl::AnyInvocable<void(Call::Received) &&> done);

}  // namespace tensord

#endif  // TENSORD_SERVER_RPC_INFLATE_H_
