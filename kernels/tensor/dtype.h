// The element types, and sets of them. Free of Abseil, so that CUDA sources can include it.
#ifndef TENSORD_KERNELS_TENSOR_DTYPE_H_
#define TENSORD_KERNELS_TENSOR_DTYPE_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

namespace tensord {

// A kBool element is one byte, always 0 or 1.
enum class DType : uint8_t {
  kFloat32,
  kFloat64,
  kFloat16,
  kBFloat16,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUInt8,
  kUInt16,
  kUInt32,
  kUInt64,
  kBool,
};

inline constexpr std::array<DType, 13> kAllDTypes = {
    DType::kFloat32, DType::kFloat64, DType::kFloat16, DType::kBFloat16, DType::kInt8,
    DType::kInt16,   DType::kInt32,   DType::kInt64,   DType::kUInt8,    DType::kUInt16,
    DType::kUInt32,  DType::kUInt64,  DType::kBool};

constexpr size_t SizeOf(DType dtype) {
  constexpr std::array<uint8_t, 13> kSizes = {4, 8, 2, 2, 1, 2, 4, 8, 1, 2, 4, 8, 1};
  return kSizes[static_cast<size_t>(dtype)];
}

// The spelling that replies use: "float32".
std::string_view DTypeName(DType dtype);
// Takes any letter case and the usual aliases ("f32", "half", "long").
std::optional<DType> ParseDType(std::string_view name);
// The dtype that has this number in ONNX's TensorProto.DataType.
std::optional<DType> DTypeFromOnnx(int64_t number);

template <typename Sink>
void AbslStringify(Sink& sink, DType dtype) {
  sink.Append(DTypeName(dtype));
}

class DTypeSet {
 public:
  constexpr DTypeSet() = default;
  constexpr DTypeSet(std::initializer_list<DType> dtypes) {
    for (const DType dtype : dtypes) bits_ |= Bit(dtype);
  }

  constexpr bool contains(DType dtype) const { return (bits_ & Bit(dtype)) != 0; }
  constexpr DTypeSet operator|(DTypeSet other) const {
    other.bits_ |= bits_;
    return other;
  }
  // "float32, float64".
  std::string ToString() const;

 private:
  static constexpr uint32_t Bit(DType dtype) { return 1U << static_cast<unsigned>(dtype); }

  uint32_t bits_ = 0;
};

inline constexpr DTypeSet kFloatTypes = {DType::kFloat32, DType::kFloat64, DType::kFloat16,
                                         DType::kBFloat16};
inline constexpr DTypeSet kUnsignedTypes = {DType::kUInt8, DType::kUInt16, DType::kUInt32,
                                            DType::kUInt64};
inline constexpr DTypeSet kIntegerTypes =
    kUnsignedTypes | DTypeSet{DType::kInt8, DType::kInt16, DType::kInt32, DType::kInt64};
inline constexpr DTypeSet kNumericTypes = kFloatTypes | kIntegerTypes;
inline constexpr DTypeSet kAnyType = kNumericTypes | DTypeSet{DType::kBool};

}  // namespace tensord

#endif  // TENSORD_KERNELS_TENSOR_DTYPE_H_
