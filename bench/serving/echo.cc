// The yardstick for serving: a bare gRPC server on the callback API that parses nothing and sends
// each message back. It has the server's allocator and gRPC's default settings.
#include <iostream>

#include "grpcpp/impl/server_callback_handlers.h"
#include "grpcpp/impl/service_type.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"

namespace {

using grpc::ByteBuffer;
using grpc::internal::RpcMethod;

class EchoStream final : public grpc::ServerBidiReactor<ByteBuffer, ByteBuffer> {
 public:
  EchoStream() { StartRead(&message_); }

  void OnReadDone(bool ok) override { ok ? StartWrite(&message_) : Finish(grpc::Status::OK); }
  void OnWriteDone(bool ok) override { ok ? StartRead(&message_) : Finish(grpc::Status::OK); }
  void OnDone() override { delete this; }

 private:
  ByteBuffer message_;
};

// Registers its methods as generated code does.
class Echo final : public grpc::Service {
 public:
  Echo() {
    AddMethod(
        new grpc::internal::RpcServiceMethod("/echo.Echo/Unary", RpcMethod::NORMAL_RPC, nullptr));
    MarkMethodRawCallback(0, new grpc::internal::CallbackUnaryHandler<ByteBuffer, ByteBuffer>(
                                 [](grpc::CallbackServerContext* context, const ByteBuffer* request,
                                    ByteBuffer* reply) {
                                   *reply = *request;
                                   grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
                                   reactor->Finish(grpc::Status::OK);
                                   return reactor;
                                 }));
    AddMethod(new grpc::internal::RpcServiceMethod("/echo.Echo/Stream", RpcMethod::BIDI_STREAMING,
                                                   nullptr));
    MarkMethodRawCallback(1, new grpc::internal::CallbackBidiHandler<ByteBuffer, ByteBuffer>(
                                 [](grpc::CallbackServerContext*) { return new EchoStream; }));
  }
};

}  // namespace

int main() {
  Echo echo;
  int port = 0;
  grpc::ServerBuilder builder;
  builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
  builder.RegisterService(&echo);
  const std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (server == nullptr) return 1;
  std::cerr << "listening on 127.0.0.1:" << port << '\n';
  server->Wait();
}
