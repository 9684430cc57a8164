// Shared memory in the messages of TensorService.
#ifndef TENSORD_SERVER_RPC_SHARED_MEMORY_H_
#define TENSORD_SERVER_RPC_SHARED_MEMORY_H_

#include "server/rpc/service.h"
#include "server/shared/shared_run.h"
#include "tensord/v1/tensor_service.pb.h"

namespace tensord {

// ReadHeader for a run's input, which is added to `shared` if it lies in a region.
absl::StatusOr<TensorHeader> ReadInputHeader(const Service& service, const Caller& caller,
                                             const v1::Tensor& message, SharedRun& shared);

// Adds the request's shared_outputs.
absl::Status ReadSharedOutputs(const Service& service, const Caller& caller,
                               const v1::RunRequest& request, SharedRun& shared);

// Says in a reply that `tensor` is at `place`.
void WriteShared(const Tensor& tensor, const SharedSpan& place, v1::Tensor& message);

}  // namespace tensord

#endif  // TENSORD_SERVER_RPC_SHARED_MEMORY_H_
