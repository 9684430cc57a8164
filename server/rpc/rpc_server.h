#ifndef TENSORD_SERVER_RPC_RPC_SERVER_H_
#define TENSORD_SERVER_RPC_RPC_SERVER_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/access/access.h"
#include "server/rpc/service.h"

namespace tensord {

// The gRPC server, with the health service. Thread-safe.
class RpcServer {
 public:
  // `address` is HOST:PORT or unix:PATH. `service` and `access` outlive the server.
  static absl::StatusOr<std::unique_ptr<RpcServer>> Start(Service& service,
                                                          const std::string& address,
                                                          const Access& access,
                                                          const TransportLimits& limits);
  // Cancels the calls that are still open, and waits for them to end.
  virtual ~RpcServer() = default;

  // As given, with the port that was chosen in place of 0.
  virtual const std::string& address() const = 0;
  virtual size_t open_calls() const = 0;

  // With a model folder, health answers NOT_SERVING until this is called.
  virtual void ReportServing() = 0;
  // Health answers NOT_SERVING from now on.
  virtual void ReportNotServing() = 0;
  // Ends the calls whose clients have stalled or whose tokens are revoked, and the idle ones once
  // the scheduler drains. For one thread.
  virtual void InspectCalls(absl::Duration stall_timeout) = 0;
};

}  // namespace tensord

#endif  // TENSORD_SERVER_RPC_RPC_SERVER_H_
