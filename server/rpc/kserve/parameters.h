// The parameters that Triton gives a meaning. Each is honoured or refused; all others are ignored.
#ifndef TENSORD_SERVER_RPC_KSERVE_PARAMETERS_H_
#define TENSORD_SERVER_RPC_KSERVE_PARAMETERS_H_

#include "absl/status/statusor.h"
#include "inference/grpc_service.pb.h"

namespace tensord::kserve {

using Parameters = google::protobuf::Map<std::string, inference::InferParameter>;

// A request's. Gives its timeout in microseconds, or 0 for none.
absl::StatusOr<int64_t> ReadRequestParameters(const Parameters& parameters);

absl::Status CheckInputParameters(const Parameters& parameters);

// Gives the number of classes asked for, or 0 for the tensor itself.
absl::StatusOr<int64_t> ReadOutputParameters(const Parameters& parameters);

// UNIMPLEMENTED.
absl::Status NoSharedMemory();

}  // namespace tensord::kserve

#endif  // TENSORD_SERVER_RPC_KSERVE_PARAMETERS_H_
