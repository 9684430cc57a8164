// From a run's outputs to a ModelInferResponse.
#ifndef TENSORD_SERVER_RPC_KSERVE_OUTPUTS_H_
#define TENSORD_SERVER_RPC_KSERVE_OUTPUTS_H_

#include "inference/grpc_service.pb.h"
#include "server/rpc/kserve/model.h"
#include "server/rpc/service.h"
#include "server/shared/shared_run.h"

namespace tensord::kserve {

// The outputs that one request wants. A run computes all of the program's whichever these are, so
// that all requests share one plan and may be joined.
class Outputs {
 public:
  // Checks the names and parameters in the request.
  static absl::StatusOr<Outputs> Choose(const Model& model,
                                        const inference::ModelInferRequest& request, bool typed);

  // Adds to `shared` the room that the same request gives them there.
  absl::Status ShareWith(const inference::ModelInferRequest& request, const Regions& regions,
                         const Scope& scope, SharedRun& shared);

  bool SlowToWrite(const Tensors& computed) const;

  // Adds them to `response` and serialises it. The result keeps the buffers that it shares, and
  // what else it takes of `reservation`.
  absl::StatusOr<absl::Cord> Write(const Tensors& computed, const MessageLimits& limits,
                                   inference::ModelInferResponse response,
                                   Reservation& reservation) const;

 private:
  struct Wanted {
    int output = 0;
    int64_t classes = 0;  // If above 0, this many of the highest in place of the tensor.
    std::optional<size_t> shared_room;  // If it goes to shared memory.
  };

  Outputs(const Model& model, bool typed) : model_(model), typed_(typed) {}

  const std::string& NameOf(Wanted wanted) const;
  // Sets the shape of `message`.
  absl::StatusOr<std::vector<std::string>> Classify(
      Wanted wanted, const Tensor& scores, Reservation& memory,
      inference::ModelInferResponse::InferOutputTensor& message) const;

  Model model_;
  bool typed_;
  absl::InlinedVector<Wanted, 4> wanted_;
};

}  // namespace tensord::kserve

#endif  // TENSORD_SERVER_RPC_KSERVE_OUTPUTS_H_
