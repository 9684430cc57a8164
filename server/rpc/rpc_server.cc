#include "server/rpc/rpc_server.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/numbers.h"
#include "grpcpp/impl/server_callback_handlers.h"
#include "grpcpp/impl/service_type.h"
#include "grpcpp/resource_quota.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "server/rpc/credentials.h"
#include "server/rpc/health.h"
#include "server/rpc/stream_call.h"
#include "server/rpc/unary_call.h"
#include "server/telemetry/log.h"

namespace tensord {
namespace {

constexpr const char* kRunPath = "/tensord.v1.TensorService/Run";
constexpr const char* kInferPath = "/inference.GRPCInferenceService/ModelInfer";

// gRPC would unlink the socket of a server that is running, and take its place.
bool SocketIsLive(std::string_view path) {
  if (path.starts_with("//")) path.remove_prefix(2);
  sockaddr_un address{.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof(address.sun_path) - 1);
  const int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  const bool live = connect(probe, reinterpret_cast<sockaddr*>(&address), sizeof(address)) == 0;
  close(probe);
  return live;
}

// Registers one unary method whose messages stay serialised, as generated code would.
class RawUnaryService final : public grpc::Service {
 public:
  template <typename Handler>
  RawUnaryService(const char* path, Handler handler) {
    using grpc::internal::RpcMethod;
    AddMethod(new grpc::internal::RpcServiceMethod(path, RpcMethod::NORMAL_RPC, nullptr));
    MarkMethodRawCallback(
        0, new grpc::internal::CallbackUnaryHandler<grpc::ByteBuffer, grpc::ByteBuffer>(handler));
  }
};

void LimitConnections(const TransportLimits& limits, grpc::ServerBuilder& builder) {
  const auto set = [&](const char* name, uint64_t value) {
    builder.AddChannelArgument(name, static_cast<int>(std::min<uint64_t>(value, INT_MAX)));
  };
  const auto millis = [](absl::Duration time) {
    return absl::ToInt64Milliseconds(absl::Ceil(time, absl::Milliseconds(1)));
  };
  set(GRPC_ARG_MAX_ALLOWED_INCOMING_CONNECTIONS, limits.max_connections);
  set(GRPC_ARG_MAX_CONCURRENT_STREAMS, limits.max_connection_streams);
  set(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, millis(limits.handshake_timeout));
  if (limits.idle_timeout != absl::ZeroDuration()) {
    set(GRPC_ARG_MAX_CONNECTION_IDLE_MS, millis(limits.idle_timeout));
  }
  // Left to size the window itself, gRPC buffers tens of megabytes a stream that admission cannot
  // see.
  set(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  set(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, limits.stream_window);
}

class GrpcServer final : public RpcServer, private grpc::CallbackGenericService {
 public:
  GrpcServer(Service& service, const Access& access)
      : service_(service), access_(access), health_(/*serving=*/service.models == nullptr) {}

  ~GrpcServer() override {
    // The moment lets the last replies leave; only a watcher of health should be left by now.
    if (server_)
      server_->Shutdown(std::chrono::system_clock::now() + std::chrono::milliseconds(200));
    server_.reset();
    const absl::MutexLock lock(mutex_);
    mutex_.Await(absl::Condition(+[](Calls* calls) { return calls->empty(); }, &calls_));
  }

  absl::Status Listen(const std::string& address, const TransportLimits& limits) {
    const bool is_unix = address.starts_with("unix:");
    const size_t colon = address.rfind(':');
    uint32_t number = 0;
    if (!is_unix && (colon == std::string::npos ||
                     !absl::SimpleAtoi(address.substr(colon + 1), &number) || number > 65535)) {
      return Invalid("--listen is ", Quote(address), ", but must be HOST:PORT or unix:PATH");
    }
    grpc::ServerBuilder builder;
    int port = 0;
    const auto count_refusal = [this](std::string_view path) {
      service_.metrics.CountCall(MethodNumber(path), absl::StatusCode::kUnauthenticated);
      refusals_.fetch_add(1, std::memory_order_relaxed);
    };
    builder.AddListeningPort(address, MakeCredentials(access_, count_refusal), &port);
    builder.RegisterService(&run_);
    builder.RegisterService(&infer_);
    builder.RegisterCallbackGenericService(this);
    builder.SetMaxReceiveMessageSize(static_cast<int>(service_.limits.max_message_size));
    builder.AddChannelArgument(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0);  // See inflate.h.
    // gRPC takes in a whole message before anybody sees its size. Past this it ends calls itself.
    builder.SetResourceQuota(grpc::ResourceQuota().Resize(service_.limits.max_receive_memory));
    // A second server on the port must fail, not share the calls.
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
    // Finds a client that has vanished, whose streams would otherwise keep their tensors.
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 120000);
    LimitConnections(limits, builder);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, 2 << 20);
    builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
    if (!is_unix || !SocketIsLive(std::string_view(address).substr(5))) {
      server_ = builder.BuildAndStart();
    }
    if (server_ == nullptr) {
      return absl::FailedPreconditionError(absl::StrCat(
          "cannot listen on ", address, " (--listen): it is in use, or is not this machine's"));
    }
    address_ = is_unix ? address : absl::StrCat(address.substr(0, colon + 1), port);
    return absl::OkStatus();
  }

  const std::string& address() const override { return address_; }

  size_t open_calls() const override {
    const absl::MutexLock lock(mutex_);
    return calls_.size();
  }

  void ReportServing() override { health_.ReportServing(); }

  void ReportNotServing() override {
    service_.stopping = true;
    health_.ReportNotServing();
  }

  void InspectCalls(absl::Duration stall_timeout) override {
    absl::ReleasableMutexLock lock(mutex_);
    const Calls calls = calls_;
    lock.Release();
    for (const auto& [key, call] : calls) {
      call->Inspect(stall_timeout);
      if (access_.tokens() != nullptr) call->CheckToken(*access_.tokens());
    }
    LogRefusals();
  }

 private:
  using Calls = absl::flat_hash_map<GrpcCall*, std::shared_ptr<GrpcCall>>;

  // A line for each would let a stranger fill the log.
  void LogRefusals() {
    if (refusals_ == 0 || absl::Now() < next_refusal_line_) return;
    next_refusal_line_ = absl::Now() + absl::Seconds(10);
    Log(LogLevel::kWarn,
        absl::StrCat("calls refused for want of a valid token: ", refusals_.exchange(0)));
  }

  GrpcCall::OnOver Forget() {
    return [this](GrpcCall* call) {
      Calls::node_type last_reference;
      const absl::MutexLock lock(mutex_);
      last_reference = calls_.extract(call);
    };
  }

  template <typename Reactor>
  Reactor* Serve(const std::shared_ptr<Reactor>& call) {
    call->Identify(access_.tokens());
    {
      const absl::MutexLock lock(mutex_);
      calls_.emplace(call.get(), call);
    }
    call->Serve();
    return call.get();
  }

  grpc::ServerGenericBidiReactor* CreateReactor(
      grpc::GenericCallbackServerContext* context) override {
    if (Health::Serves(context->method())) {
      const Tokens* tokens = access_.tokens();
      return health_.Answer(*context, /*is_stranger=*/tokens != nullptr &&
                                          !tokens->Check(HeaderOf(*context, "authorization")).ok());
    }
    return Serve(std::make_shared<StreamCall>(service_, *context, Forget()));
  }

  RawUnaryService Unary(const char* path) {
    return {
        path, [this, path](grpc::CallbackServerContext* context, const grpc::ByteBuffer* request,
                           grpc::ByteBuffer* reply) {
          // Takes the request's bytes, which gRPC would otherwise hold until the call ends.
          return Serve(std::make_shared<UnaryCall>(
              service_, *context, path, Forget(), const_cast<grpc::ByteBuffer&>(*request), *reply));
        }};
  }

  Service& service_;
  const Access& access_;
  Health health_;
  // Only these are worth registering: their latency counts, and a generic call's is a tenth longer.
  RawUnaryService run_ = Unary(kRunPath);
  RawUnaryService infer_ = Unary(kInferPath);
  std::string address_;
  std::atomic<uint64_t> refusals_ = 0;  // Not yet logged.
  absl::Time next_refusal_line_;
  mutable absl::Mutex mutex_;
  Calls calls_ ABSL_GUARDED_BY(mutex_);
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<RpcServer>> RpcServer::Start(Service& service,
                                                            const std::string& address,
                                                            const Access& access,
                                                            const TransportLimits& limits) {
  auto server = std::make_unique<GrpcServer>(service, access);
  TD_RETURN_IF_ERROR(server->Listen(address, limits));
  return server;
}

}  // namespace tensord
