#include "server/rpc/kserve/parameters.h"

#include "kernels/tensor/error.h"

namespace tensord::kserve {
namespace {

using inference::InferParameter;

// Whichever type it has, the value that clients send for "none".
bool IsZero(const InferParameter& value) {
  return !value.bool_param() && value.int64_param() == 0 && value.uint64_param() == 0 &&
         value.double_param() == 0 && value.string_param().empty();
}

// 0 if it is absent.
absl::StatusOr<int64_t> ReadCount(const Parameters& parameters, std::string_view key) {
  const auto it = parameters.find(key);
  if (it == parameters.end()) return 0;
  const InferParameter& value = it->second;
  if (value.has_uint64_param()) return std::min<uint64_t>(value.uint64_param(), INT64_MAX);
  if (value.has_int64_param() && value.int64_param() >= 0) return value.int64_param();
  return Invalid("the parameter ", key, " must be an int64_param of 0 or more");
}

}  // namespace

absl::StatusOr<int64_t> ReadRequestParameters(const Parameters& parameters) {
  if (parameters.empty()) return 0;
  for (const std::string_view key : {"sequence_id", "sequence_start", "sequence_end"}) {
    const auto it = parameters.find(key);
    if (it == parameters.end() || IsZero(it->second)) continue;
    return absl::UnimplementedError(absl::StrCat(
        key, " is set, but this server has no sequence batching; send the state with each ",
        "request, or keep it in resident tensors through tensord.v1.TensorService"));
  }
  return ReadCount(parameters, "timeout");
}

absl::StatusOr<SharedSpan> ReadSharedSpan(const Parameters& parameters, const Regions& regions,
                                          const Scope& scope) {
  if (parameters.empty()) return SharedSpan();
  const auto region = parameters.find("shared_memory_region");
  const bool has_size = parameters.contains("shared_memory_byte_size");
  if (region == parameters.end() && !has_size && !parameters.contains("shared_memory_offset")) {
    return SharedSpan();
  }
  TD_RETURN_IF_ERROR(regions.CheckOn());
  if (region == parameters.end() || !region->second.has_string_param() || !has_size) {
    return Invalid("shared memory takes both shared_memory_region, as a string_param, and ",
                   "shared_memory_byte_size");
  }
  TD_ASSIGN_OR_RETURN(const int64_t size, ReadCount(parameters, "shared_memory_byte_size"));
  TD_ASSIGN_OR_RETURN(const int64_t offset, ReadCount(parameters, "shared_memory_offset"));
  return regions.Find(scope.space, region->second.string_param(), offset, size);
}

absl::StatusOr<int64_t> ReadOutputParameters(const Parameters& parameters) {
  return ReadCount(parameters, "classification");
}

}  // namespace tensord::kserve
