// A change to one number seldom leaves tensors that agree, and so seldom reaches a kernel.
#include <algorithm>
#include <array>

#include "google/protobuf/descriptor.h"
#include "kernels/tensor/element.h"
#include "kernels/tensor/shape.h"
#include "tests/fuzz/message.h"

namespace tensord::fuzz {
namespace {

constexpr size_t kMostBytes = 4096;

// In the order of DType.
constexpr std::array<std::string_view, kAllDTypes.size()> kKserveNames = {
    "FP32",  "FP64",  "FP16",   "BF16",   "INT8",   "INT16", "INT32",
    "INT64", "UINT8", "UINT16", "UINT32", "UINT64", "BOOL"};

bool HoldsText(const Field& field) {
  return field.about->cpp_type() == google::protobuf::FieldDescriptor::CPPTYPE_STRING;
}

std::optional<DType> ReadDType(const Field& field) {
  if (field.about->name() == "datatype") {
    const auto* known = std::ranges::find(kKserveNames, field.bytes);
    if (known != kKserveNames.end()) return kAllDTypes[known - kKserveNames.begin()];
  }
  if (field.about->name() != "dtype") return std::nullopt;
  return HoldsText(field) ? ParseDType(field.bytes)
                          : DTypeFromOnnx(static_cast<int64_t>(field.bits));
}

void WriteDType(DType dtype, Field& field) {
  const bool kserve = field.about->name() == "datatype";
  field.bytes = kserve ? kKserveNames[static_cast<size_t>(dtype)] : DTypeName(dtype);
  for (field.bits = 1; DTypeFromOnnx(static_cast<int64_t>(field.bits)) != dtype;) ++field.bits;
}

// A tensor, or the declaration of one.
struct Typed {
  DType dtype = DType::kFloat32;
  Field* dtype_field = nullptr;
  size_t elements = 1;
  std::string* bytes = nullptr;  // Null unless it has its elements as bytes.
};

struct Found {
  std::vector<Typed> tensors;
  std::vector<Field*> sizes;
};

void Find(Field& message, Found& found) {
  Typed typed;
  size_t next_raw = found.tensors.size();
  for (Field& field : message.fields) {
    const std::string_view name = field.about->name();
    if (field.about->message_type() != nullptr) {
      Find(field, found);
    } else if (const std::optional<DType> dtype = ReadDType(field)) {
      typed.dtype = *dtype;
      typed.dtype_field = &field;
    } else if (name == "shape" || name == "size") {
      typed.elements = SaturatingMul(typed.elements, field.bits);
      found.sizes.push_back(&field);
    } else if (name == "data" || name == "raw") {
      typed.bytes = &field.bytes;
    } else if (name == "raw_input_contents" && next_raw < found.tensors.size()) {
      found.tensors[next_raw++].bytes = &field.bytes;
    }
  }
  if (typed.dtype_field != nullptr) found.tensors.push_back(typed);
}

double Load(DType dtype, const char* at) {
  if (dtype == DType::kBool) return *at != 0;
  return VisitDType(dtype, [&](auto element) {
    std::memcpy(&element, at, sizeof(element));
    return ConvertElement<double>(element);
  });
}

std::string Element(DType dtype, double value) {
  return VisitDType(dtype, [&]<typename T>(T) {
    const T element = ConvertElement<T>(value);
    return std::string(reinterpret_cast<const char*>(&element), sizeof(T));
  });
}

void Convert(const Typed& tensor, DType to) {
  WriteDType(to, *tensor.dtype_field);
  if (tensor.bytes == nullptr) return;
  const std::string from = std::exchange(*tensor.bytes, {});
  for (size_t at = 0; at + SizeOf(tensor.dtype) <= from.size(); at += SizeOf(tensor.dtype)) {
    *tensor.bytes += Element(to, Load(tensor.dtype, &from[at]));
  }
}

void ChangeElement(const Typed& tensor, Dice& dice) {
  const size_t size = SizeOf(tensor.dtype);
  char* at = &(*tensor.bytes)[dice.Below(tensor.bytes->size() / size) * size];
  const double old = Load(tensor.dtype, at);
  if (kIntegerTypes.contains(tensor.dtype)) {
    const int64_t number = dice.Integer(ConvertElement<int64_t>(old));
    std::memcpy(at, &number, size);
  } else {
    Element(tensor.dtype, dice.Real(old)).copy(at, size);
  }
}

}  // namespace

void MutateTensors(Field& message, Dice& dice) {
  Found found;
  Find(message, found);
  if (found.tensors.empty()) return;
  const Typed& chosen = dice.Pick(found.tensors);
  if (chosen.bytes != nullptr && chosen.bytes->size() >= SizeOf(chosen.dtype) && dice.OneIn(2)) {
    return ChangeElement(chosen, dice);
  }
  if (found.sizes.empty() || dice.OneIn(3)) {
    const DType to = dice.Pick(kAllDTypes);
    for (const Typed& tensor : found.tensors) {
      if (tensor.dtype == chosen.dtype) Convert(tensor, to);
    }
    return;
  }
  const uint64_t from = dice.Pick(found.sizes)->bits;
  const uint64_t to = dice.OneIn(5) ? 0 : dice.Integer(static_cast<int64_t>(from));
  const bool all = dice.OneIn(2);
  for (Field* size : found.sizes) {
    if (size->bits == from && (all || dice.OneIn(2))) size->bits = to;
  }
}

void FitTensors(Field& message) {
  Found found;
  Find(message, found);
  for (const Typed& tensor : found.tensors) {
    const size_t wanted = SaturatingMul(tensor.elements, SizeOf(tensor.dtype));
    if (tensor.bytes == nullptr || wanted > kMostBytes) continue;
    std::string& bytes = *tensor.bytes;
    if (bytes.empty()) bytes = Element(tensor.dtype, 1);
    while (bytes.size() < wanted) bytes += bytes;
    bytes.resize(wanted);
  }
}

}  // namespace tensord::fuzz
