#ifndef TENSORD_SERVER_RPC_WIRE_RUN_H_
#define TENSORD_SERVER_RPC_WIRE_RUN_H_

#include "formats/wire_read.h"
#include "formats/wire_write.h"
#include "server/rpc/chunk_reader.h"
#include "server/rpc/program_run.h"
#include "server/rpc/service.h"
#include "server/shared/shared_run.h"

namespace tensord {

// What a stream adds to a run.
class RunStream : public ChunkReader {
 public:
  // Sends the results of earlier runs that wait to share a message.
  virtual void FlushResults() = 0;
};

// One RunRequest on its way to a RunResponse. All arguments outlive it.
class WireRun final : public RunPeer {
 public:
  // `stream` is null for the unary call.
  WireRun(Service& service, const Caller& caller, v1::RunRequest& request,
          v1::RunResponse& response, RunStream* stream)
      : service_(service),
        caller_(caller),
        request_(request),
        response_(response),
        stream_(stream) {}

  // Runs it, counts it and logs it. After a failure the response holds only `id` and `error`.
  Task<absl::Status> Go(size_t message_bytes);

  // After a success: the tensor for each of the response's outputs.
  const Tensors& outputs() const { return outcome_.outputs; }

 private:
  std::string Describe(int input) const override;
  absl::Status Fill(int input, const Tensor& into) override;
  absl::Status CheckRefs(absl::Span<const Tensor> values) const override {
    return program_ ? program_->Check(spec_, values) : absl::OkStatus();
  }
  Task<absl::StatusOr<absl::Cord>> NextChunk(size_t most) override { return stream_->Next(most); }
  void WillTakeLong() override {
    if (stream_ != nullptr) stream_->FlushResults();
  }
  bool ReplyIsSlow(const RunOutcome& outcome) const override;
  absl::Status BuildReply(const RunOutcome& outcome, Reservation& reservation) override;

  absl::Status ReadSpec();
  absl::Status ReadInputs();
  void Conclude(const absl::Status& status);

  Service& service_;
  const Caller& caller_;
  v1::RunRequest& request_;
  v1::RunResponse& response_;
  RunStream* const stream_;

  std::optional<ProgramRun> program_;
  absl::Time began_;
  absl::Time start_;  // Of a program's run.
  InputMessages inputs_;
  SharedRun shared_;
  RunSpec spec_;
  Encoding encoding_ = Encoding::kData;
  RunOutcome outcome_;
  Reservation reply_memory_;
};

}  // namespace tensord

#endif  // TENSORD_SERVER_RPC_WIRE_RUN_H_
