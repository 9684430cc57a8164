#include "bench/serving/channel.h"

#include <stdexcept>

#include "formats/byte_buffer.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/generic/generic_stub.h"
#include "grpcpp/impl/client_unary_call.h"
#include "grpcpp/security/credentials.h"
#include "grpcpp/support/sync_stream.h"

namespace tensord::bench {
namespace {

using grpc::ByteBuffer;
using grpc::internal::RpcMethod;

struct Context : grpc::ClientContext {
  Context() { set_deadline(std::chrono::system_clock::now() + std::chrono::minutes(2)); }
};

absl::Status ToStatus(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

void Require(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

class GrpcStream final : public Stream {
 public:
  GrpcStream(grpc::Channel& channel, const char* method)
      : call_(grpc::internal::ClientReaderWriterFactory<ByteBuffer, ByteBuffer>::Create(
            &channel, RpcMethod(method, RpcMethod::BIDI_STREAMING), &context_)) {}
  ~GrpcStream() override { context_.TryCancel(); }

  bool Write(const absl::Cord& message) override { return call_->Write(ToByteBuffer(message)); }
  void WritesDone() override { call_->WritesDone(); }
  void Cancel() override { context_.TryCancel(); }

  std::optional<absl::Cord> Read() override {
    ByteBuffer message;
    if (call_->Read(&message)) return ToCord(message);
    Require(ToStatus(call_->Finish()));
    return std::nullopt;
  }

 private:
  Context context_;
  std::unique_ptr<grpc::ClientReaderWriter<ByteBuffer, ByteBuffer>> call_;
};

class GrpcChannel final : public Channel {
 public:
  explicit GrpcChannel(const std::string& address) {
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    channel_ = grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
  }

  absl::StatusOr<absl::Cord> TryCall(const char* method, const absl::Cord& request) override {
    Context context;
    ByteBuffer reply;
    const grpc::Status status =
        grpc::internal::BlockingUnaryCall(channel_.get(), RpcMethod(method, RpcMethod::NORMAL_RPC),
                                          &context, ToByteBuffer(request), &reply);
    if (!status.ok()) return ToStatus(status);
    return ToCord(reply);
  }

  void Flood(const char* method, const absl::Cord& request, int in_flight,
             absl::FunctionRef<bool(absl::Cord)> on_reply) override {
    struct Pending {
      Context context;
      ByteBuffer reply;
      grpc::Status status;
      std::unique_ptr<grpc::GenericClientAsyncResponseReader> reader;
    };
    grpc::GenericStub stub(channel_);
    grpc::CompletionQueue queue;
    const ByteBuffer message = ToByteBuffer(request);
    const std::string path = method;
    const auto start = [&] {
      auto* call = new Pending;
      call->reader = stub.PrepareUnaryCall(&call->context, path, message, &queue);
      call->reader->StartCall();
      call->reader->Finish(&call->reply, &call->status, call);
    };
    for (int i = 0; i < in_flight; ++i) start();
    absl::Status failure;
    void* tag = nullptr;
    for (bool ok = false; in_flight > 0 && queue.Next(&tag, &ok);) {
      const std::unique_ptr<Pending> call(static_cast<Pending*>(tag));
      failure.Update(ToStatus(call->status));
      if (failure.ok() && on_reply(ToCord(call->reply))) {
        start();
      } else {
        --in_flight;
      }
    }
    Require(failure);
  }

  std::unique_ptr<Stream> OpenStream(const char* method) override {
    return std::make_unique<GrpcStream>(*channel_, method);
  }

 private:
  std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace

std::unique_ptr<Channel> Channel::Open(const std::string& address) {
  return std::make_unique<GrpcChannel>(address);
}

absl::Cord Channel::Call(const char* method, const absl::Cord& request) {
  absl::StatusOr<absl::Cord> reply = TryCall(method, request);
  Require(reply.status());
  return *std::move(reply);
}

}  // namespace tensord::bench
