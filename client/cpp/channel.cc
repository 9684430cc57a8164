#include "client/cpp/channel.h"

#include <algorithm>
#include <utility>

#include "client/cpp/routing.h"
#include "client/cpp/shared_memory.h"
#include "formats/byte_buffer.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/generic/generic_stub.h"
#include "grpcpp/security/credentials.h"

namespace tensord::client {
namespace {

using Clock = Patience::Clock;

gpr_timespec After(Clock::duration wait) {
  const int64_t micros = std::chrono::duration_cast<std::chrono::microseconds>(wait).count();
  return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC), gpr_time_from_micros(micros, GPR_TIMESPAN));
}

class GrpcStream final : public Stream {
 public:
  GrpcStream(grpc::GenericStub& stub, const std::string& method, const std::string& token,
             const Metadata& metadata, const Patience& patience)
      : patience_{.cancel = patience.cancel} {
    if (patience.deadline != Clock::time_point::max()) {
      context_.set_deadline(After(patience.deadline - Clock::now()));
    }
    if (!token.empty()) context_.AddMetadata("authorization", "Bearer " + token);
    for (const auto& [name, value] : metadata) context_.AddMetadata(name, value);
    // The headers leave with the first message, so StartCall has no event to wait for.
    context_.set_initial_metadata_corked(true);
    call_ = stub.PrepareCall(&context_, method, &queue_);
    call_->StartCall(this);
  }

  ~GrpcStream() override {
    if (!finished_) {
      context_.TryCancel();
      Finish();
    }
    queue_.Shutdown();
    void* tag = nullptr;
    for (bool ok = false; queue_.Next(&tag, &ok);) {
    }
  }

  bool Write(const absl::Cord& message, bool last) override {
    if (patience_.cancelled()) context_.TryCancel();
    grpc::WriteOptions options;
    if (last) options.set_last_message();
    call_->Write(ToByteBuffer(message), options, this);
    return Wait();
  }

  bool Read(absl::Cord& message) override {
    if (patience_.cancelled()) context_.TryCancel();
    grpc::ByteBuffer buffer;
    call_->Read(&buffer, this);
    if (!Wait()) return false;
    message = ToCord(buffer);
    return true;
  }

  Ending Finish() override {
    finished_ = true;
    grpc::Status status;
    call_->Finish(&status, this);
    Wait();
    return {static_cast<Code>(status.error_code()), status.error_message(), status.error_details()};
  }

  void LimitWaits(const Patience& patience) override { patience_ = patience; }

 private:
  // For the one operation that is under way.
  bool Wait() {
    void* tag = nullptr;
    bool ok = false;
    if (patience_.cancel == nullptr && patience_.deadline == Clock::time_point::max()) {
      return queue_.Next(&tag, &ok) && ok;
    }
    while (queue_.AsyncNext(&tag, &ok, After(Patience::kPollInterval)) ==
           grpc::CompletionQueue::TIMEOUT) {
      if (patience_.exhausted()) context_.TryCancel();
    }
    return ok;
  }

  Patience patience_;  // Beside the deadline of the whole call, which gRPC keeps.
  grpc::CompletionQueue queue_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> call_;
  bool finished_ = false;
};

std::shared_ptr<grpc::Channel> Dial(const ConnectOptions& options) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(256 << 20);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // gRPC's own retries would keep what was sent, and do not know which calls are safe.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 2000);
  // A fixed window bounds what piles up before a slow sink.
  arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  arguments.SetInt(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 4 << 20);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, 2 << 20);
  // Without pings, a call to a host that has vanished would wait for ever.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 60'000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  for (const std::string_view local : {"localhost:", "127.0.0.1:", "[::1]:"}) {
    if (options.address.starts_with(local)) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  }
  if (!options.tls) {
    return grpc::CreateCustomChannel(options.address, grpc::InsecureChannelCredentials(),
                                     arguments);
  }
  const TlsOptions& tls = *options.tls;
  if (!tls.server_name.empty()) arguments.SetSslTargetNameOverride(tls.server_name);
  const grpc::SslCredentialsOptions pem{
      .pem_root_certs = tls.ca, .pem_private_key = tls.key, .pem_cert_chain = tls.certificate};
  return grpc::CreateCustomChannel(options.address, grpc::SslCredentials(pem), arguments);
}

class GrpcChannel final : public Channel {
 public:
  explicit GrpcChannel(ConnectOptions options)
      : options_(std::move(options)),
        channel_(Dial(options_)),
        stub_(channel_),
        routing_(options_),
        shared_memory_(options_.shared_memory
                           ? std::make_unique<SharedMemory>(*this, *options_.shared_memory)
                           : nullptr) {}

  const ConnectOptions& options() const override { return options_; }
  Routing& routing() const override { return routing_; }
  SharedMemory* shared_memory() const override { return shared_memory_.get(); }

  State AwaitConnection(const Patience& patience) const override {
    for (;;) {
      const grpc_connectivity_state state = channel_->GetState(/*try_to_connect=*/true);
      if (state == GRPC_CHANNEL_READY) return State::kReady;
      if (state != GRPC_CHANNEL_IDLE && state != GRPC_CHANNEL_CONNECTING) return State::kFailed;
      const Clock::duration left = patience.deadline - Clock::now();
      if (left <= Clock::duration::zero() || patience.cancelled()) return State::kSilent;
      channel_->WaitForStateChange(state,
                                   After(std::min<Clock::duration>(left, Patience::kPollInterval)));
    }
  }

  std::unique_ptr<Stream> Start(const std::string& method, const Metadata& metadata,
                                const Patience& patience) const override {
    return std::make_unique<GrpcStream>(stub_, method, options_.token, metadata, patience);
  }

 private:
  const ConnectOptions options_;
  const std::shared_ptr<grpc::Channel> channel_;
  mutable grpc::GenericStub stub_;
  mutable Routing routing_;
  const std::unique_ptr<SharedMemory> shared_memory_;
};

}  // namespace

std::shared_ptr<const Channel> Channel::Open(ConnectOptions options) {
  return std::make_shared<GrpcChannel>(std::move(options));
}

}  // namespace tensord::client
