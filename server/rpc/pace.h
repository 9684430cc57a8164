#ifndef TENSORD_SERVER_RPC_PACE_H_
#define TENSORD_SERVER_RPC_PACE_H_

#include "server/rpc/service.h"

namespace tensord {

// How far a client has fallen behind --min-transfer-rate, in one direction of one call. Time counts
// only while the server waits for the client. Not thread-safe.
class Pace {
 public:
  void Moved(size_t bytes) { moved_ += bytes; }

  // For several times a second. `awaited` is the size of the message that the server waits on, 0 if
  // that is unknown, or none. Fails once the client is --stall-timeout behind, saying that it was
  // too slow to do `what`.
  absl::Status Inspect(Service& service, const Caller& caller, std::optional<size_t> awaited,
                       absl::Duration stall_timeout, std::string_view what);

 private:
  absl::Time inspected_ = absl::InfiniteFuture();
  absl::Duration behind_;
  size_t moved_ = 0;
};

}  // namespace tensord

#endif  // TENSORD_SERVER_RPC_PACE_H_
