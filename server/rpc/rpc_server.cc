#include "server/rpc/rpc_server.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/numbers.h"
#include "absl/synchronization/notification.h"
#include "grpcpp/health_check_service_interface.h"
#include "grpcpp/impl/server_callback_handlers.h"
#include "grpcpp/impl/service_type.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "grpcpp/support/server_interceptor.h"
#include "server/rpc/stream_call.h"
#include "server/rpc/unary_call.h"

namespace tensord {
namespace {

constexpr const char* kRunPath = "/tensord.v1.TensorService/Run";
constexpr const char* kInferPath = "/inference.GRPCInferenceService/ModelInfer";
constexpr const char* kServiceName = "tensord.v1.TensorService";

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

// gRPC's health service begins as SERVING, and cannot be told otherwise until it takes calls. This
// holds back those of that moment, and intercepts nothing.
class StartingGate final : public grpc::experimental::ServerInterceptorFactoryInterface {
 public:
  explicit StartingGate(const absl::Notification& open) : open_(open) {}

  grpc::experimental::Interceptor* CreateServerInterceptor(
      grpc::experimental::ServerRpcInfo* /*call*/) override {
    open_.WaitForNotification();
    return nullptr;
  }

 private:
  const absl::Notification& open_;
};

class GrpcServer final : public RpcServer, private grpc::CallbackGenericService {
 public:
  explicit GrpcServer(Service& service) : service_(service) {}

  ~GrpcServer() override {
    // The moment lets the last replies leave; only a watcher of health should be left by now.
    if (server_)
      server_->Shutdown(std::chrono::system_clock::now() + std::chrono::milliseconds(200));
    server_.reset();
    const absl::MutexLock lock(mutex_);
    mutex_.Await(absl::Condition(+[](Calls* calls) { return calls->empty(); }, &calls_));
  }

  absl::Status Listen(const std::string& address) {
    const bool is_unix = address.starts_with("unix:");
    const size_t colon = address.rfind(':');
    uint32_t number = 0;
    if (!is_unix && (colon == std::string::npos ||
                     !absl::SimpleAtoi(address.substr(colon + 1), &number) || number > 65535)) {
      return Invalid("--listen is ", Quote(address), ", but must be HOST:PORT or unix:PATH");
    }
    grpc::EnableDefaultHealthCheckService(true);
    grpc::ServerBuilder builder;
    int port = 0;
    builder.AddListeningPort(address, grpc::InsecureServerCredentials(), &port);
    builder.RegisterService(&run_);
    builder.RegisterService(&infer_);
    builder.RegisterCallbackGenericService(this);
    builder.SetMaxReceiveMessageSize(static_cast<int>(service_.limits.max_message_size));
    // A second server on the port must fail, not share the calls.
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
    // Finds a client that has vanished, whose streams would otherwise keep their tensors.
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 120000);
    // Left to size the window itself, gRPC buffers tens of megabytes a stream that admission cannot
    // see. This one fills a 25 Gbit/s link at a round trip of a millisecond.
    builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 4 << 20);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, 2 << 20);
    builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
    const bool ready = service_.models == nullptr;
    if (!ready) {
      std::vector<std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface>> gates;
      gates.push_back(std::make_unique<StartingGate>(health_is_set_));
      builder.experimental().SetInterceptorCreators(std::move(gates));
    }
    if (!is_unix || !SocketIsLive(std::string_view(address).substr(5))) {
      server_ = builder.BuildAndStart();
    }
    if (server_ == nullptr) {
      return absl::FailedPreconditionError(absl::StrCat(
          "cannot listen on ", address, " (--listen): it is in use, or is not this machine's"));
    }
    for (const char* name : {"", kServiceName}) {
      server_->GetHealthCheckService()->SetServingStatus(name, ready);
    }
    health_is_set_.Notify();
    address_ = is_unix ? address : absl::StrCat(address.substr(0, colon + 1), port);
    return absl::OkStatus();
  }

  const std::string& address() const override { return address_; }

  size_t open_calls() const override {
    const absl::MutexLock lock(mutex_);
    return calls_.size();
  }

  void ReportServing() override { server_->GetHealthCheckService()->SetServingStatus(true); }

  void ReportNotServing() override {
    service_.stopping = true;
    server_->GetHealthCheckService()->Shutdown();
  }

  void InspectCalls(absl::Duration stall_timeout) override {
    absl::ReleasableMutexLock lock(mutex_);
    const Calls calls = calls_;
    lock.Release();
    for (const auto& [key, call] : calls) call->Inspect(stall_timeout);
  }

 private:
  using Calls = absl::flat_hash_map<GrpcCall*, std::shared_ptr<GrpcCall>>;

  GrpcCall::OnOver Forget() {
    return [this](GrpcCall* call) {
      Calls::node_type last_reference;
      const absl::MutexLock lock(mutex_);
      last_reference = calls_.extract(call);
    };
  }

  template <typename Reactor>
  Reactor* Serve(const std::shared_ptr<Reactor>& call) {
    {
      const absl::MutexLock lock(mutex_);
      calls_.emplace(call.get(), call);
    }
    call->Serve();
    return call.get();
  }

  grpc::ServerGenericBidiReactor* CreateReactor(
      grpc::GenericCallbackServerContext* context) override {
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
  // Only these are worth registering: their latency counts, and a generic call's is a tenth longer.
  RawUnaryService run_ = Unary(kRunPath);
  RawUnaryService infer_ = Unary(kInferPath);
  std::string address_;
  absl::Notification health_is_set_;
  mutable absl::Mutex mutex_;
  Calls calls_ ABSL_GUARDED_BY(mutex_);
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<RpcServer>> RpcServer::Start(Service& service,
                                                            const std::string& address) {
  auto server = std::make_unique<GrpcServer>(service);
  TD_RETURN_IF_ERROR(server->Listen(address));
  return server;
}

}  // namespace tensord
