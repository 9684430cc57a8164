// The C++ client of tensord. Its headers need only the standard library of C++20.
#ifndef TENSORD_CLIENT_CPP_INCLUDE_TENSORD_CLIENT_H_
#define TENSORD_CLIENT_CPP_INCLUDE_TENSORD_CLIENT_H_

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tensord/reply.h"
#include "tensord/request.h"
#include "tensord/status.h"
#include "tensord/tensor.h"

namespace tensord::client {

// Certificates and keys are PEM text, not paths.
struct TlsOptions {
  // Whom to trust. Empty: the system's authorities.
  std::string ca = {};
  // This client's own, for a server that asks for one.
  std::string certificate = {};
  std::string key = {};
  // The name that the server's certificate must hold, if not the address's host.
  std::string server_name = {};
};

struct SharedMemoryOptions {
  // Where this process sees the server's --shared-memory folder. Empty: under the same path.
  std::string folder = {};
  // The most that inputs and results may take of it. AllocateShared does not count.
  uint64_t pool_bytes = uint64_t{1} << 30;
};

struct ConnectOptions {
  // "HOST:PORT" or "unix:PATH". Empty: $TENSORD_ADDRESS, or else localhost:50051.
  std::string address = {};
  // For each call that sets none of its own, with all its retries. Zero: none.
  std::chrono::milliseconds timeout = {};
  // How long each attempt waits for a host that does not answer.
  std::chrono::milliseconds connect_timeout = std::chrono::seconds(10);
  // Further attempts after kUnavailable, about 0.1 s later, then 0.2 s, and so on up to 2 s. A call
  // is repeated only if it changes nothing, was never sent, or the server said that nothing ran.
  int retries = 3;
  // Sent as "authorization: Bearer". Without TLS, anyone on the way can read it.
  std::string token = {};
  std::optional<TlsOptions> tls = {};
  // For a proxy, which sends all calls with one key to one replica. Unset: $TENSORD_ROUTING_KEY.
  // With neither, the calls that need what was stored have the key "default", and the others
  // spread. Empty: no call has one.
  std::optional<std::string> routing_key = {};
  // A file in which to note which server has each name that is stored, so that a later process
  // too can tell one that is lost from one that never was. Empty: in memory only.
  std::string notes_file = {};
  // Passes large tensors through memory that the server maps too. It needs a Unix socket, and a
  // server that has --shared-memory.
  std::optional<SharedMemoryOptions> shared_memory = {};
};

struct Progress {
  bool sending = false;
  uint64_t bytes = 0;
  // Zero if unknown, as for a model read from a pipe.
  uint64_t total = 0;
};

using Metadata = std::vector<std::pair<std::string, std::string>>;

struct CallOptions {
  // Zero: none.
  std::optional<std::chrono::milliseconds> timeout = {};
  // Called on the calling thread after each piece that streams. A retry counts from zero again.
  std::function<void(const Progress&)> progress = {};
  // Once another thread or a signal handler sets this, the call ends with kCancelled. It is looked
  // at between pieces, and every 50 ms of a wait.
  const std::atomic<bool>* cancel = nullptr;
  // Headers, such as "traceparent": lower-case names, and values of printable ASCII.
  Metadata metadata = {};
};

struct OpFilter {
  std::string op = {};
  std::string device = {};
  std::string dtype = {};
};

class Channel;

// Calls one server, and blocks until it has answered. Any number of threads may share a client, and
// copies share its connection.
class TENSORD_EXPORT Client {
 public:
  // Checks the options. The first call opens the connection, and later ones reopen it as needed.
  static Result<Client> Connect(ConnectOptions options = {});
  // A client for each address that the host has now, as for the replicas behind a headless
  // Service. `address` may list several hosts between commas. A replica's certificate must hold
  // its host's name. They send no routing key.
  static Result<std::vector<Client>> ConnectReplicas(ConnectOptions options = {});

  const std::string& address() const;

  // Runs an operator, a graph or a program, or explains how it would. Inputs and results may be of
  // any size. The results go to memory, or to a sink.
  Result<RunResult> Run(const RunRequest& request, const CallOptions& call = {}) const;
  Result<RunResult> Run(const RunRequest& request, Sink& sink, const CallOptions& call = {}) const;

  // Keeps a tensor on the server, in place of what `name` held. It appears whole or not at all.
  Result<TensorInfo> Put(const std::string& name, const Input::Data& tensor,
                         const PutOptions& options = {}, const CallOptions& call = {}) const;
  Result<Tensor> Get(const std::string& name, const CallOptions& call = {}) const;
  Status Get(const std::string& name, Sink& sink, const CallOptions& call = {}) const;
  // All whose names start with `prefix`, sorted by name.
  Result<std::vector<TensorInfo>> List(const std::string& prefix = "",
                                       const CallOptions& call = {}) const;
  // Deletes these, and all under `prefix` unless that is empty. Returns how many existed.
  Result<int> Delete(const std::vector<std::string>& names, const std::string& prefix = "",
                     const CallOptions& call = {}) const;

  // Zeros, for inputs and for RunRequest::out. Needs ConnectOptions::shared_memory.
  Result<SharedBuffer> AllocateShared(size_t bytes, const CallOptions& call = {}) const;

  // Compiles a program, in place of the one that `name` held.
  Result<ProgramInfo> Load(const std::string& name, const Graph& graph,
                           const LoadOptions& options = {}, const CallOptions& call = {}) const;
  // Streams the model from a file or a pipe of this machine.
  Result<ProgramInfo> LoadOnnx(const std::string& name, const std::string& path,
                               const LoadOptions& options = {}, const CallOptions& call = {}) const;
  Status Unload(const std::string& name, const CallOptions& call = {}) const;
  Result<std::vector<ProgramInfo>> Programs(const CallOptions& call = {}) const;
  // What the server found in its --model-dir.
  Result<std::vector<ModelStatus>> Models(const CallOptions& call = {}) const;
  // Has it read that folder again, or only the model of this name.
  Result<std::vector<ModelStatus>> ReloadModels(const std::string& name = "",
                                                const CallOptions& call = {}) const;

  Result<std::vector<OpInfo>> Ops(const OpFilter& filter = {}, const CallOptions& call = {}) const;
  Result<ServerInfo> Info(const CallOptions& call = {}) const;
  // Whether the server takes runs; one that drains does not.
  Result<bool> Health(const CallOptions& call = {}) const;

 private:
  explicit Client(std::shared_ptr<const Channel> channel) : channel_(std::move(channel)) {}

  std::shared_ptr<const Channel> channel_;
};

}  // namespace tensord::client

#endif  // TENSORD_CLIENT_CPP_INCLUDE_TENSORD_CLIENT_H_
