#include "server/rpc/kserve/tensors.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "kernels/tensor/error.h"

namespace tensord::kserve {
namespace {

using Contents = inference::InferTensorContents;
using google::protobuf::RepeatedField;

struct Datatype {
  std::string_view name;
  inference::DataType in_config;
  int field;  // Its number in Contents; 0 for none.
};

// In the order of DType.
constexpr std::array<Datatype, kAllDTypes.size()> kDatatypes = {{
    {"FP32", inference::TYPE_FP32, Contents::kFp32ContentsFieldNumber},
    {"FP64", inference::TYPE_FP64, Contents::kFp64ContentsFieldNumber},
    {"FP16", inference::TYPE_FP16, 0},
    {"BF16", inference::TYPE_BF16, 0},
    {"INT8", inference::TYPE_INT8, Contents::kIntContentsFieldNumber},
    {"INT16", inference::TYPE_INT16, Contents::kIntContentsFieldNumber},
    {"INT32", inference::TYPE_INT32, Contents::kIntContentsFieldNumber},
    {"INT64", inference::TYPE_INT64, Contents::kInt64ContentsFieldNumber},
    {"UINT8", inference::TYPE_UINT8, Contents::kUintContentsFieldNumber},
    {"UINT16", inference::TYPE_UINT16, Contents::kUintContentsFieldNumber},
    {"UINT32", inference::TYPE_UINT32, Contents::kUintContentsFieldNumber},
    {"UINT64", inference::TYPE_UINT64, Contents::kUint64ContentsFieldNumber},
    {"BOOL", inference::TYPE_BOOL, Contents::kBoolContentsFieldNumber},
}};

const Datatype& Of(DType dtype) { return kDatatypes[static_cast<size_t>(dtype)]; }

template <typename Element, typename Wide>
absl::Status Read(const RepeatedField<Wide>& field, const Tensor& into) {
  if constexpr (!std::is_same_v<Element, Wide>) {
    const auto bad = std::ranges::find_if_not(field, std::in_range<Element, Wide>);
    if (bad != field.end()) {
      return Invalid("element ", bad - field.begin(), " is ", *bad, ", which ", Of(into.dtype).name,
                     " cannot hold");
    }
  }
  std::ranges::copy(field, reinterpret_cast<Element*>(into.data()));
  return absl::OkStatus();
}

template <typename Element, typename Wide>
void Write(const Tensor& tensor, RepeatedField<Wide>* field) {
  const auto* first = reinterpret_cast<const Element*>(tensor.data());
  field->Add(first, first + tensor.size());
}

}  // namespace

std::string_view DatatypeName(DType dtype) { return Of(dtype).name; }

inference::DataType ConfigType(DType dtype) { return Of(dtype).in_config; }

absl::StatusOr<DType> ReadDatatype(std::string_view name) {
  for (const DType dtype : kAllDTypes) {
    if (Of(dtype).name == name) return dtype;
  }
  if (name == "BYTES") {
    return absl::UnimplementedError(
        "datatype is BYTES, but this server has no string tensors; tokenize or decode on the "
        "client, and send numbers");
  }
  const auto append_name = [](std::string* out, const Datatype& type) { out->append(type.name); };
  return Invalid("there is no datatype ", Quote(name), "; there are ",
                 absl::StrJoin(kDatatypes, ", ", append_name));
}

bool HasContentsField(DType dtype) { return Of(dtype).field != 0; }

absl::Status CheckContents(const Contents& contents, DType dtype, Dims shape) {
  const Datatype& type = Of(dtype);
  const int64_t needed = NumElements(shape);
  const auto field_name = [](int number) {
    return Contents::descriptor()->FindFieldByNumber(number)->name();
  };
  // By the number of the field.
  const std::array counts = {0,
                             contents.bool_contents_size(),
                             contents.int_contents_size(),
                             contents.int64_contents_size(),
                             contents.uint_contents_size(),
                             contents.uint64_contents_size(),
                             contents.fp32_contents_size(),
                             contents.fp64_contents_size(),
                             contents.bytes_contents_size()};
  for (int number = 0; number < std::ssize(counts); ++number) {
    if (counts[number] == 0 || number == type.field) continue;
    return Invalid(field_name(number), " is set, but ", type.name, " goes in ",
                   type.field == 0 ? "raw_input_contents" : field_name(type.field));
  }
  if (counts[type.field] == needed) return absl::OkStatus();
  if (type.field == 0) return Invalid(type.name, " goes in raw_input_contents, which is empty");
  return Invalid(field_name(type.field), " has ", counts[type.field], " elements, but shape ",
                 FormatDims(shape), " needs ", needed);
}

absl::Status ReadContents(const Contents& contents, const Tensor& into) {
  switch (into.dtype) {
    case DType::kFloat32: return Read<float>(contents.fp32_contents(), into);
    case DType::kFloat64: return Read<double>(contents.fp64_contents(), into);
    case DType::kInt8: return Read<int8_t>(contents.int_contents(), into);
    case DType::kInt16: return Read<int16_t>(contents.int_contents(), into);
    case DType::kInt32: return Read<int32_t>(contents.int_contents(), into);
    case DType::kInt64: return Read<int64_t>(contents.int64_contents(), into);
    case DType::kUInt8: return Read<uint8_t>(contents.uint_contents(), into);
    case DType::kUInt16: return Read<uint16_t>(contents.uint_contents(), into);
    case DType::kUInt32: return Read<uint32_t>(contents.uint_contents(), into);
    case DType::kUInt64: return Read<uint64_t>(contents.uint64_contents(), into);
    case DType::kBool: return Read<bool>(contents.bool_contents(), into);
    case DType::kFloat16:
    case DType::kBFloat16: break;  // The check lets through only an empty tensor.
  }
  return absl::OkStatus();
}

void WriteContents(const Tensor& tensor, Contents& contents) {
  switch (tensor.dtype) {
    case DType::kFloat32: return Write<float>(tensor, contents.mutable_fp32_contents());
    case DType::kFloat64: return Write<double>(tensor, contents.mutable_fp64_contents());
    case DType::kInt8: return Write<int8_t>(tensor, contents.mutable_int_contents());
    case DType::kInt16: return Write<int16_t>(tensor, contents.mutable_int_contents());
    case DType::kInt32: return Write<int32_t>(tensor, contents.mutable_int_contents());
    case DType::kInt64: return Write<int64_t>(tensor, contents.mutable_int64_contents());
    case DType::kUInt8: return Write<uint8_t>(tensor, contents.mutable_uint_contents());
    case DType::kUInt16: return Write<uint16_t>(tensor, contents.mutable_uint_contents());
    case DType::kUInt32: return Write<uint32_t>(tensor, contents.mutable_uint_contents());
    case DType::kUInt64: return Write<uint64_t>(tensor, contents.mutable_uint64_contents());
    case DType::kBool: return Write<bool>(tensor, contents.mutable_bool_contents());
    case DType::kFloat16:
    case DType::kBFloat16: break;
  }
}

}  // namespace tensord::kserve
