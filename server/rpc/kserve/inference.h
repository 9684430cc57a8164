#ifndef TENSORD_SERVER_RPC_KSERVE_INFERENCE_H_
#define TENSORD_SERVER_RPC_KSERVE_INFERENCE_H_

#include "inference/grpc_service.pb.h"
#include "server/rpc/kserve/outputs.h"
#include "server/rpc/messages.h"
#include "server/rpc/program_run.h"

namespace tensord::kserve {

// One ModelInferRequest on its way to a reply. The service and the call outlive it.
class Inference final : public RunPeer {
 public:
  Inference(Service& service, Call& call, bool streamed)
      : service_(service), call_(call), streamed_(streamed) {}

  // As in RunSpec. The run may end without having left the line.
  void StandIn(Line& line, uint64_t place) {
    spec_.line = &line;
    spec_.place = place;
  }

  // Weighs, parses, runs and reports the request. Gives the serialised ModelInferResponse.
  Task<absl::StatusOr<absl::Cord>> Go(absl::Cord wire);

  // A reply without outputs: all that is known of which request this is, even after a failure.
  inference::ModelInferResponse Heading() const;

 private:
  using Input = inference::ModelInferRequest::InferInputTensor;

  std::string Describe(int input) const override { return run_->Describe(input); }
  absl::Status Fill(int input, const Tensor& into) override;
  absl::Status CheckRefs(absl::Span<const Tensor> values) const override {
    return run_->Check(spec_, values);
  }
  Task<absl::StatusOr<absl::Cord>> NextChunk(size_t most) override;
  bool ReplyIsSlow(const RunOutcome& outcome) const override {
    return outputs_->SlowToWrite(outcome.outputs);
  }
  absl::Status BuildReply(const RunOutcome& outcome, Reservation& reservation) override;

  absl::Status Parse(const absl::Cord& wire, bool light);
  absl::Status ReadSpec();
  absl::Status ReadInputs(const Model& model);
  absl::StatusOr<TensorHeader> ReadInput(const Model& model, int number);

  Service& service_;
  Call& call_;
  const bool streamed_;

  Local<inference::ModelInferRequest> request_;  // Without its raw inputs.
  absl::InlinedVector<absl::Cord, 4> raw_inputs_;
  absl::InlinedVector<int, 4> raw_places_;  // Of each input; those in shared memory have none.
  int raw_used_ = 0;
  SharedRun shared_;
  std::shared_ptr<const Caller> hurried_;  // If the request has a timeout.
  absl::Time start_ = absl::Now();

  std::optional<ProgramRun> run_;
  std::optional<Outputs> outputs_;
  FairCount::Part parsed_;  // Counts a request that grew much when it was parsed.
  RunSpec spec_;
  RunOutcome outcome_;
  absl::Cord reply_;
};

}  // namespace tensord::kserve

#endif  // TENSORD_SERVER_RPC_KSERVE_INFERENCE_H_
