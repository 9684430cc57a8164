#include "formats/wire_write.h"

#include <cmath>
#include <utility>

#include "absl/strings/match.h"
#include "formats/decimal.h"
#include "formats/status_details.h"
#include "kernels/tensor/error.h"
#include "tensord/v1/status.pb.h"

namespace tensord {
namespace {

using google::protobuf::Value;

template <typename T>
void WriteScalar(T element, Value& value) {
  if constexpr (std::is_same_v<T, bool>) {
    value.set_bool_value(element);
  } else if constexpr (std::is_integral_v<T>) {
    const auto number = static_cast<double>(element);
    if (std::abs(number) < 0x1p53) {
      value.set_number_value(number);
    } else {
      value.set_string_value(absl::StrCat(+element));
    }
  } else {
    const double decimal = ShortestDecimal(element);
    if (std::isfinite(decimal)) {
      value.set_number_value(decimal);
    } else {
      value.set_string_value(NonFiniteName(decimal));
    }
  }
}

template <typename T>
void WriteNested(Dims shape, const T*& next, Value& value) {
  if (shape.empty()) {
    WriteScalar(*next++, value);
    return;
  }
  auto& items = *value.mutable_list_value()->mutable_values();
  items.Reserve(static_cast<int>(shape[0]));
  for (int64_t i = 0; i < shape[0]; ++i) WriteNested(shape.subspan(1), next, *items.Add());
}

}  // namespace

absl::StatusOr<Encoding> ParseEncoding(std::string_view name, Encoding otherwise) {
  if (name.empty()) return otherwise;
  if (absl::EqualsIgnoreCase(name, "data")) return Encoding::kData;
  if (absl::EqualsIgnoreCase(name, "values")) return Encoding::kValues;
  if (absl::EqualsIgnoreCase(name, "text")) return Encoding::kText;
  return Invalid("encoding is ", Quote(name), ", but must be one of values, data, text");
}

void WriteHeader(const Tensor& tensor, v1::Tensor& message) {
  message.set_dtype(DTypeName(tensor.dtype));
  message.mutable_shape()->Add(tensor.shape.begin(), tensor.shape.end());
}

size_t CountValues(const Tensor& tensor) {
  if (tensor.size() == 0) return 0;
  size_t count = 1;
  size_t level = 1;
  for (const int64_t size : tensor.shape) {
    level *= size;
    count = SaturatingAdd(count, level);
  }
  return count;
}

void WriteElements(const Tensor& tensor, Encoding encoding, v1::Tensor& message) {
  if (encoding == Encoding::kText) {
    for (std::string& line : Preview(tensor)) message.add_text(std::move(line));
  } else if (tensor.size() == 0) {
    // The shape says it all, and its other sizes may be far too large to spell out as lists.
  } else if (encoding == Encoding::kValues) {
    VisitDType(tensor.dtype, [&]<typename T>(T) {
      const auto* next = reinterpret_cast<const T*>(tensor.data());
      WriteNested(tensor.shape, next, *message.mutable_values());
    });
  } else {
    constexpr size_t kCheaperToCopy = 2048;
    const std::string_view bytes(reinterpret_cast<const char*>(tensor.data()), tensor.bytes());
    if (bytes.size() <= kCheaperToCopy) {
      message.set_data(bytes);
    } else {
      message.set_data(absl::MakeCordFromExternal(bytes, [buffer = tensor.buffer] {}));
    }
  }
}

void WriteError(const absl::Status& status, v1::Error& message) {
  message.set_code(status.raw_code());
  message.set_message(status.message());
  message.set_reason(ErrorReason(status));
  message.set_subject(ErrorSubject(status));
}

std::string StatusDetails(const absl::Status& status) {
  v1::Error error;
  WriteError(status, error);
  v1::StatusDetails details;
  details.set_code(error.code());
  details.set_message(error.message());
  (void)details.add_details()->PackFrom(error);
  return details.SerializeAsString();
}

}  // namespace tensord
