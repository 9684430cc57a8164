#include "formats/onnx/file.h"

#include <cstring>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "google/protobuf/wire_format_lite.h"

namespace tensord::onnx {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::internal::WireFormatLite;

// Bounds the memory that a message takes once parsed, without parsing it: two bytes of a file can
// stand for a message of two hundred.
class Survey {
 public:
  Survey(const absl::Cord& file, size_t max_parts)
      : stream_(&file), input_(&stream_), max_parts_(max_parts) {}

  // False if the message is malformed or has too many parts.
  bool Walk(const Descriptor& type) {
    while (const uint32_t tag = input_.ReadTag()) {
      if (!Field(type, tag) || too_many_parts()) return false;
    }
    return input_.ConsumedEntireMessage();
  }

  bool too_many_parts() const { return parts_ > max_parts_; }
  size_t bytes() const { return bytes_; }

 private:
  static constexpr size_t kPerMessage = 256;
  static constexpr size_t kPerString = 64;
  static constexpr size_t kPerNumber = 32;

  bool Field(const Descriptor& type, uint32_t tag) {
    const WireFormatLite::WireType wire = WireFormatLite::GetTagWireType(tag);
    if (wire == WireFormatLite::WIRETYPE_START_GROUP) return false;  // ONNX has no groups.
    if (wire != WireFormatLite::WIRETYPE_LENGTH_DELIMITED) {
      bytes_ += kPerNumber;
      return WireFormatLite::SkipField(&input_, tag);
    }
    ++parts_;
    int size = 0;
    if (!input_.ReadVarintSizeAsInt(&size)) return false;
    const FieldDescriptor* field = type.FindFieldByNumber(WireFormatLite::GetTagFieldNumber(tag));
    if (field == nullptr || field->message_type() == nullptr) {
      bytes_ += kPerString + static_cast<size_t>(size) * Growth(field);
      return input_.Skip(size);
    }
    bytes_ += kPerMessage;
    const auto [outer, depth_left] = input_.IncrementRecursionDepthAndPushLimit(size);
    return depth_left >= 0 && Walk(*field->message_type()) && input_.BytesUntilLimit() == 0 &&
           input_.DecrementRecursionDepthAndPopLimit(outer);
  }

  // Bytes of memory for each of the field's in the file. A list may double as it grows.
  static size_t Growth(const FieldDescriptor* field) {
    if (field == nullptr) return 1;
    switch (field->cpp_type()) {
      case FieldDescriptor::CPPTYPE_STRING:
        return field->cpp_string_type() == FieldDescriptor::CppStringType::kCord ? 0 : 1;
      case FieldDescriptor::CPPTYPE_FLOAT:
      case FieldDescriptor::CPPTYPE_DOUBLE: return 2;
      case FieldDescriptor::CPPTYPE_INT32: return 8;
      default: return 16;
    }
  }

  google::protobuf::io::CordInputStream stream_;
  google::protobuf::io::CodedInputStream input_;
  const size_t max_parts_;
  size_t parts_ = 0;
  size_t bytes_ = 0;
};

// What people send in place of a model, by how it begins.
absl::Status NotAModel(const absl::Cord& file, std::string_view otherwise) {
  const std::string head(file.Subcord(0, 64));
  const auto is_text = [](char c) { return absl::ascii_isprint(c) || absl::ascii_isspace(c); };
  std::string_view what = otherwise;
  if (head.empty()) {
    what = "it is empty";
  } else if (head.starts_with("version https://git-lfs")) {
    what = "it is a Git LFS pointer; `git lfs pull` fetches the model itself";
  } else if (head.starts_with("PK\x03\x04")) {
    what = "it is a zip archive, as a PyTorch checkpoint is; unpack it, or export it to ONNX";
  } else if (head.starts_with("\x1f\x8b")) {
    what = "it is compressed with gzip; unpack it first";
  } else if (std::ranges::all_of(head, is_text) || head.starts_with("\xef\xbb\xbf") ||
             head.starts_with("\xff\xfe")) {
    return BadModel("onnx is not an ONNX model: it is text that begins ", Quote(head),
                    ", but the binary form is needed");
  }
  return BadModel("onnx is not an ONNX model: ", what);
}

// Typed data holds each element in a field at least as wide. All are little-endian.
template <typename T>
void Narrow(const google::protobuf::RepeatedField<T>& field, const Tensor& into) {
  const size_t size = SizeOf(into.dtype);
  if (size == sizeof(T)) {
    std::memcpy(into.data(), field.data(), into.bytes());
    return;
  }
  for (int i = 0; i < field.size(); ++i) std::memcpy(into.data() + i * size, &field[i], size);
}

template <typename Visit>
auto VisitTypedData(const v1::Tensor& message, DType dtype, Visit visit) {
  switch (dtype) {
    case DType::kFloat32: return visit(message.floats());
    case DType::kFloat64: return visit(message.doubles());
    case DType::kInt64: return visit(message.int64s());
    case DType::kUInt32:
    case DType::kUInt64: return visit(message.uint64s());
    default: return visit(message.int32s());
  }
}

absl::Status WrongSize(DType dtype, Dims shape, size_t held, std::string_view unit) {
  return BadModel("it is ", dtype, FormatDims(shape), ", but the file holds ", held, " ", unit,
                  " for it");
}

absl::StatusOr<const Tensor*> ReadRange(const InputFile& file, uint64_t offset, uint64_t size,
                                        DType dtype, Dims shape, ProgramSource& source) {
  if (size != ByteSize(dtype, shape)) return WrongSize(dtype, shape, size, "bytes");
  if (SaturatingAdd(offset, size) > file.size()) {
    return BadModel("it needs ", size, " bytes from offset ", offset, ", but the file has only ",
                    file.size());
  }
  TD_ASSIGN_OR_RETURN(const Tensor* tensor, source.AddConstant(dtype, shape));
  TD_RETURN_IF_ERROR(file.Read(offset, size, tensor->data()));
  for (size_t i = 0; dtype == DType::kBool && i < size; ++i) {
    tensor->data()[i] = static_cast<std::byte>(tensor->data()[i] != std::byte{0});
  }
  return tensor;
}

absl::StatusOr<const Tensor*> ReadExternal(const v1::Tensor& message, DType dtype, Dims shape,
                                           const Files& files, ProgramSource& source) {
  std::string_view location;
  uint64_t offset = 0;
  uint64_t size = ByteSize(dtype, shape);
  for (const v1::Tensor::Entry& entry : message.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if (entry.key() != "offset" && entry.key() != "length") continue;
    if (!absl::SimpleAtoi(entry.value(), entry.key() == "offset" ? &offset : &size)) {
      return BadModel("the ", entry.key(), " of its external data is ", Quote(entry.value()),
                      ", but must be a whole number");
    }
  }
  if (location.empty()) return BadModel("its external data has no location");
  const absl::StatusOr<const InputFile*> file = files.open(location);
  absl::StatusOr<const Tensor*> tensor =
      file.ok() ? ReadRange(**file, offset, size, dtype, shape, source) : file.status();
  return tensor.ok() ? tensor : Within("external data " + Quote(location), tensor.status());
}

}  // namespace

absl::Status ParseModel(const absl::Cord& file, int64_t max_nodes, Allowance& memory,
                        v1::Model& model) {
  constexpr size_t kPartsPerNode = 32;
  constexpr size_t kSpareParts = 4096;
  Survey survey(file, SaturatingAdd(SaturatingMul(max_nodes, kPartsPerNode), kSpareParts));
  const bool sound = survey.Walk(*v1::Model::descriptor());
  if (survey.too_many_parts()) {
    return LimitExceeded("max-nodes",
                         absl::StrCat("the model has more nodes, attributes and names ", "than ",
                                      max_nodes, " nodes would have"));
  }
  if (sound) TD_RETURN_IF_ERROR(memory.Add(survey.bytes()));
  if (!sound || !model.ParseFromString(file)) {
    return NotAModel(file, absl::StrCat("its ", file.size(), " bytes are cut short, damaged, ",
                                        "nested too deep, or of another format"));
  }
  if (!model.has_graph()) return NotAModel(file, "it has no graph");
  if (model.opsets().empty()) {
    return NotAModel(file, "it names no opset, so it is cut short or older than opset 7");
  }
  return absl::OkStatus();
}

absl::StatusOr<const Tensor*> ReadTensor(const v1::Tensor& message, DType dtype, const Files* files,
                                         ProgramSource& source) {
  const Dims shape(message.shape().data(), message.shape().size());
  const absl::StatusOr<size_t> bytes = CheckedByteSize(dtype, shape);
  if (!bytes.ok()) return BadModel(bytes.status().message());
  if (files != nullptr) {
    TD_RETURN_IF_ERROR(files->go_on());
    if (message.external()) return ReadExternal(message, dtype, shape, *files, source);
    if (message.has_raw_in_file()) {
      const v1::Tensor::Range& range = message.raw_in_file();
      return ReadRange(files->model, range.offset(), range.size(), dtype, shape, source);
    }
  }
  const bool raw = !message.raw().empty();
  const int64_t typed =
      VisitTypedData(message, dtype, [](const auto& field) { return field.size(); });
  if (raw ? message.raw().size() != *bytes : typed != NumElements(shape)) {
    return WrongSize(dtype, shape, raw ? message.raw().size() : typed, raw ? "bytes" : "elements");
  }
  TD_ASSIGN_OR_RETURN(const Tensor* tensor, source.AddConstant(dtype, shape));
  if (*bytes == 0) return tensor;
  std::byte* next = tensor->data();
  for (const std::string_view piece : message.raw().Chunks()) {
    std::memcpy(std::exchange(next, next + piece.size()), piece.data(), piece.size());
  }
  if (!raw) VisitTypedData(message, dtype, [&](const auto& field) { Narrow(field, *tensor); });
  if (dtype == DType::kBool) {
    for (size_t i = 0; i < *bytes; ++i) {
      const bool set = raw ? tensor->data()[i] != std::byte{0} : message.int32s().data()[i] != 0;
      tensor->data()[i] = static_cast<std::byte>(set);
    }
  }
  return tensor;
}

}  // namespace tensord::onnx
