// The parameters that Triton gives a meaning. Each is honoured or refused; all others are ignored.
#ifndef TENSORD_SERVER_RPC_KSERVE_PARAMETERS_H_
#define TENSORD_SERVER_RPC_KSERVE_PARAMETERS_H_

#include "absl/status/statusor.h"
#include "inference/grpc_service.pb.h"
#include "server/rpc/regions.h"

namespace tensord::kserve {

using Parameters = google::protobuf::Map<std::string, inference::InferParameter>;

// A request's. Gives its timeout in microseconds, or 0 for none.
absl::StatusOr<int64_t> ReadRequestParameters(const Parameters& parameters);

// Where an input or output lies in shared memory; without a mapping if it does not.
absl::StatusOr<SharedSpan> ReadSharedSpan(const Parameters& parameters, const Regions& regions,
                                          const Scope& scope);

// Gives the number of classes asked for, or 0 for the tensor itself.
absl::StatusOr<int64_t> ReadOutputParameters(const Parameters& parameters);

}  // namespace tensord::kserve

#endif  // TENSORD_SERVER_RPC_KSERVE_PARAMETERS_H_
