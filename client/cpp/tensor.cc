// The public names of dtypes and codes, over those that the server uses.
#include "tensord/tensor.h"

#include "absl/status/status.h"
#include "client/cpp/check.h"
#include "kernels/tensor/dtype.h"
#include "kernels/tensor/shape.h"

namespace tensord::client {

static_assert(static_cast<size_t>(DType::kBool) + 1 == kAllDTypes.size() &&
              static_cast<int>(DType::kBool) == static_cast<int>(tensord::DType::kBool));

size_t SizeOf(DType dtype) { return tensord::SizeOf(static_cast<tensord::DType>(dtype)); }

std::string_view DTypeName(DType dtype) {
  return tensord::DTypeName(static_cast<tensord::DType>(dtype));
}

std::optional<DType> ParseDType(std::string_view name) {
  const std::optional<tensord::DType> dtype = tensord::ParseDType(name);
  return dtype ? std::optional(static_cast<DType>(*dtype)) : std::nullopt;
}

Result<size_t> ByteSize(const TensorType& type) {
  const absl::StatusOr<size_t> bytes =
      CheckedByteSize(static_cast<tensord::DType>(type.dtype), type.shape);
  if (!bytes.ok()) return FromAbsl(bytes.status());
  return *bytes;
}

std::string_view CodeName(Code code) {
  const std::string_view name = absl::StatusCodeToStringView(static_cast<absl::StatusCode>(code));
  return name.empty() ? "UNKNOWN" : name;
}

}  // namespace tensord::client
