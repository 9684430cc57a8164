// Which calls carry the routing key, and what became of the names that a client stored. A proxy
// sends all calls with one key to one replica, and spreads those without.
#ifndef TENSORD_CLIENT_CPP_ROUTING_H_
#define TENSORD_CLIENT_CPP_ROUTING_H_

#include <chrono>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "client/cpp/notes.h"
#include "tensord/client.h"

namespace tensord::client {

namespace v1 {
class RunRequest;
}  // namespace v1

inline constexpr std::string_view kRoutingHeader = "tensord-routing-key";

// Whether it names a tensor that outlives its call.
bool Lasts(const std::string& name);

// What the run must find on the server. None if that ties it to one replica: it changes a name, or
// wants a version of one.
std::optional<std::vector<Name>> NamesRead(const v1::RunRequest& run);

// Whether the server lacks a tensor or a program.
bool IsMissing(const Status& status);

// Thread-safe. It calls the server only through the functions that it is given, with no lock held.
class Routing {
 public:
  using AskFolder = absl::FunctionRef<Result<std::vector<ModelStatus>>()>;
  // Which server the key reaches; empty if that cannot be told.
  using AskInstance = absl::FunctionRef<std::string()>;

  explicit Routing(const ConnectOptions& options);

  // Empty if no call has one. Nothing is remembered then.
  const std::string& key() const { return key_; }
  // Whether only the calls that need the key have it.
  bool spreads() const { return spreads_; }

  // True if all are the model folder's, and this client has stored over none.
  bool OnEveryReplica(const std::vector<Name>& names, AskFolder ask);

  void Stored(const std::vector<Name>& names, bool expires, AskInstance ask);
  void Removed(Kind kind, const std::vector<std::string>& names, const std::string& prefix = "");
  // After a failure that may mean a restart.
  void DoubtInstance();
  // Says what became of a name that IsMissing, if this client stored it.
  Status Explain(Status missing, AskInstance ask);

 private:
  using Clock = std::chrono::steady_clock;

  bool InFolder(const std::vector<Name>& names) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::string Instance(AskInstance ask) ABSL_LOCKS_EXCLUDED(mutex_);

  const std::string key_;
  const bool spreads_;
  absl::Mutex mutex_;
  Notes notes_ ABSL_GUARDED_BY(mutex_);
  std::string instance_ ABSL_GUARDED_BY(mutex_);
  Clock::time_point instance_until_ ABSL_GUARDED_BY(mutex_) = Clock::time_point::min();
  // Its programs, and its files of tensors.
  std::set<Name> folder_ ABSL_GUARDED_BY(mutex_);
  Clock::time_point folder_until_ ABSL_GUARDED_BY(mutex_) = Clock::time_point::min();
};

}  // namespace tensord::client

#endif  // TENSORD_CLIENT_CPP_ROUTING_H_
