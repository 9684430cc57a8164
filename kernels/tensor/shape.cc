#include "kernels/tensor/shape.h"

#include "absl/strings/str_join.h"
#include "kernels/tensor/error.h"

namespace tensord {

absl::StatusOr<size_t> CheckedByteSize(DType dtype, Dims shape) {
  if (shape.size() > kMaxRank) {
    return Invalid("the shape has ", shape.size(), " axes, but at most ", kMaxRank, " are allowed");
  }
  size_t bytes = SizeOf(dtype);
  for (const int64_t size : shape) {
    if (size < 0) return Invalid("shape ", FormatDims(shape), " has a negative size");
    bytes = SaturatingMul(bytes, size);
  }
  if (bytes > size_t{1} << 62) {
    return MakeError(absl::StatusCode::kInvalidArgument, "SIZE_OVERFLOW", "",
                     absl::StrCat("the size of ", dtype, FormatDims(shape),
                                  " overflows: a tensor holds at most 2^62 bytes"));
  }
  return bytes;
}

Shape DenseStrides(Dims shape) {
  Shape strides(shape.size());
  int64_t stride = NumElements(shape) == 0 ? 0 : 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}

bool IsDense(Dims shape, Dims strides) {
  if (NumElements(shape) == 0) return true;
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] != 1 && strides[axis] != stride) return false;
    stride *= shape[axis];
  }
  return true;
}

std::string FormatDims(Dims dims) {
  constexpr size_t kShown = size_t{2} * kMaxRank;
  return absl::StrCat("[", absl::StrJoin(dims.subspan(0, kShown), ","),
                      dims.size() > kShown ? ",...]" : "]");
}

std::string FormatPosition(Dims shape, int64_t flat) {
  if (shape.empty()) return "";
  Shape position(shape.size());
  for (size_t axis = shape.size(); axis-- > 0;) {
    position[axis] = flat % shape[axis];
    flat /= shape[axis];
  }
  return FormatDims(position);
}

}  // namespace tensord
