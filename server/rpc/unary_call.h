#ifndef TENSORD_SERVER_RPC_UNARY_CALL_H_
#define TENSORD_SERVER_RPC_UNARY_CALL_H_

#include "formats/byte_buffer.h"
#include "grpcpp/support/server_callback.h"
#include "server/rpc/grpc_call.h"
#include "server/rpc/inflate.h"

namespace tensord {

// A call of a method that is registered with gRPC as unary. It arrives with its message, read but
// not parsed, and so takes fewer steps than a generic call. For a handler that reads one message
// and writes one.
class UnaryCall final : public grpc::ServerUnaryReactor, public GrpcCall {
 public:
  UnaryCall(Service& service, grpc::CallbackServerContext& context, std::string_view path,
            OnOver on_over, grpc::ByteBuffer& request, grpc::ByteBuffer& reply)
      : GrpcCall(service, context, path, std::move(on_over)),
        packed_(IsCompressed(request)),
        request_(ToCord(request)),
        reply_(reply) {}

  void Read(Wait /*wait*/, absl::AnyInvocable<void(Received) &&> done) override {
    if (request_) service().metrics.CountReceived(request_->size());
    std::optional<absl::Cord> message = std::exchange(request_, std::nullopt);
    if (packed_ && message)
      return Inflate(service(), caller(), *std::move(message), std::move(done));
    std::move(done)(std::move(message));
  }
  void Write(absl::Cord message) override { WriteLast(std::move(message)); }
  void WriteLast(absl::Cord message) override {
    reply_ = ToByteBuffer(message);
    WillWrite(message.size());
  }
  void AwaitBacklog(size_t /*bytes*/, absl::AnyInvocable<void(absl::Status) &&> done) override {
    std::move(done)(absl::OkStatus());
  }

 private:
  void End(absl::Status status) override { Finish(Conclude(status)); }
  // Neither reaction blocks, and gRPC calls both on a thread of its pool, so it need not wake
  // another.
  bool InternalInlineable() override { return true; }
  void OnCancel() override { Cancelled(); }
  void OnDone() override {
    reply_.Clear();
    Over();
  }

  const bool packed_;
  std::optional<absl::Cord> request_;
  grpc::ByteBuffer& reply_;
};

}  // namespace tensord

#endif  // TENSORD_SERVER_RPC_UNARY_CALL_H_
