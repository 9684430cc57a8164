#ifndef TENSORD_SERVER_RPC_HEALTH_H_
#define TENSORD_SERVER_RPC_HEALTH_H_

#include <list>

#include "absl/synchronization/mutex.h"
#include "grpcpp/generic/callback_generic_service.h"

namespace tensord {

// The health service, which is open to all. gRPC's own would read a stranger's request of any size
// that the server takes, and keep any number of such calls. It outlives the server. Thread-safe.
class Health {
 public:
  explicit Health(bool serving) : serving_(serving) {}

  static bool Serves(std::string_view path) { return path == kCheck || path == kWatch; }

  // A stranger's request is never read, so it is told of the whole server whatever it asks about.
  // Each of its calls may still fill a stream's window, and so only a few stay open.
  grpc::ServerGenericBidiReactor* Answer(grpc::GenericCallbackServerContext& context,
                                         bool is_stranger);

  void ReportServing();
  // For good.
  void ReportNotServing();

 private:
  class Reactor;
  using Reactors = std::list<Reactor*>;  // The oldest first.

  static constexpr std::string_view kCheck = "/grpc.health.v1.Health/Check";
  static constexpr std::string_view kWatch = "/grpc.health.v1.Health/Watch";

  void Tell() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  absl::Mutex mutex_;
  bool serving_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  Reactors known_ ABSL_GUARDED_BY(mutex_);
  Reactors strangers_checks_ ABSL_GUARDED_BY(mutex_);
  Reactors strangers_watches_ ABSL_GUARDED_BY(mutex_);
  Reactors dropped_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensord

#endif  // TENSORD_SERVER_RPC_HEALTH_H_
