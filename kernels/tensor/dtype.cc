#include "kernels/tensor/dtype.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace tensord {
namespace {

struct Spelling {
  int64_t onnx_number;
  std::array<std::string_view, 4> names;  // The first is the canonical one.
};

// In the order of the enum.
constexpr std::array<Spelling, kAllDTypes.size()> kSpellings = {{
    {1, {"float32", "f32", "fp32", "float"}},
    {11, {"float64", "f64", "fp64", "double"}},
    {10, {"float16", "f16", "fp16", "half"}},
    {16, {"bfloat16", "bf16"}},
    {3, {"int8", "i8"}},
    {5, {"int16", "i16", "short"}},
    {6, {"int32", "i32", "int"}},
    {7, {"int64", "i64", "long"}},
    {2, {"uint8", "u8"}},
    {4, {"uint16", "u16"}},
    {12, {"uint32", "u32"}},
    {13, {"uint64", "u64"}},
    {9, {"bool", "boolean"}},
}};

const Spelling& SpellingOf(DType dtype) { return kSpellings[static_cast<size_t>(dtype)]; }

}  // namespace

std::string_view DTypeName(DType dtype) { return SpellingOf(dtype).names[0]; }

std::optional<DType> ParseDType(std::string_view name) {
  if (name.empty()) return std::nullopt;
  for (const DType dtype : kAllDTypes) {
    for (const std::string_view known : SpellingOf(dtype).names) {
      if (known.size() == name.size() && absl::EqualsIgnoreCase(known, name)) return dtype;
    }
  }
  return std::nullopt;
}

std::optional<DType> DTypeFromOnnx(int64_t number) {
  for (const DType dtype : kAllDTypes) {
    if (SpellingOf(dtype).onnx_number == number) return dtype;
  }
  return std::nullopt;
}

std::string DTypeSet::ToString() const {
  std::string text;
  for (const DType dtype : kAllDTypes) {
    if (contains(dtype)) absl::StrAppend(&text, text.empty() ? "" : ", ", dtype);
  }
  return text;
}

}  // namespace tensord
