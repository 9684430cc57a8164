#include "formats/safetensors.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "formats/json.h"
#include "google/protobuf/struct.pb.h"
#include "kernels/tensor/error.h"

namespace tensord {
namespace {

using google::protobuf::Struct;
using google::protobuf::Value;

constexpr size_t kLengthBytes = 8;

// In the order of DType.
constexpr std::array<std::string_view, kAllDTypes.size()> kDTypeNames = {
    "F32", "F64", "F16", "BF16", "I8", "I16", "I32", "I64", "U8", "U16", "U32", "U64", "BOOL"};

template <typename... Parts>
absl::Status BadFile(const Parts&... parts) {
  return MakeError(absl::StatusCode::kInvalidArgument, "BAD_MODEL", "", absl::StrCat(parts...));
}

const Value& Member(const Value& object, const char* key) {
  const auto& fields = object.struct_value().fields();
  const auto it = fields.find(key);
  return it == fields.end() ? Value::default_instance() : it->second;
}

absl::StatusOr<Shape> ReadSizes(const Value& entry, const char* key) {
  const Value& list = Member(entry, key);
  Shape sizes;
  for (const Value& item : list.list_value().values()) {
    const double size = item.number_value();
    if (!item.has_number_value() || size < 0 || size >= 0x1p53 || size != std::floor(size)) break;
    sizes.push_back(static_cast<int64_t>(size));
  }
  if (list.has_list_value() && std::ssize(sizes) == list.list_value().values_size()) return sizes;
  return BadFile("its ", key, " must be a list of whole numbers from 0 to 2^53");
}

absl::Status ReadEntry(const Value& entry, size_t data_start, StoredTensor& tensor) {
  const std::string& dtype = Member(entry, "dtype").string_value();
  if (dtype.empty()) return BadFile("it has no dtype");
  const auto* known = std::ranges::find(kDTypeNames, dtype);
  if (known == kDTypeNames.end()) {
    return MakeError(absl::StatusCode::kUnimplemented, "UNSUPPORTED_MODEL", "",
                     absl::StrCat("tensord lacks its dtype, ", Quote(dtype), "; save it as one of ",
                                  kAnyType.ToString()));
  }
  tensor.dtype = kAllDTypes[known - kDTypeNames.begin()];
  TD_ASSIGN_OR_RETURN(tensor.shape, ReadSizes(entry, "shape"));
  TD_ASSIGN_OR_RETURN(tensor.bytes, CheckedByteSize(tensor.dtype, tensor.shape));
  TD_ASSIGN_OR_RETURN(const Shape range, ReadSizes(entry, "data_offsets"));
  if (range.size() != 2 || std::cmp_not_equal(range[1] - range[0], tensor.bytes)) {
    return BadFile("it is ", tensor.dtype, FormatDims(tensor.shape), ", which takes ", tensor.bytes,
                   " bytes, but its data_offsets are ", Printable(FormatDims(range)));
  }
  tensor.offset = data_start + range[0];
  return absl::OkStatus();
}

absl::StatusOr<size_t> HeaderBytes(const InputFile& file) {
  constexpr size_t kLongest = 100000000;  // The format's own limit.
  std::string head(std::min<size_t>(file.size(), 32), '\0');
  TD_RETURN_IF_ERROR(file.Read(0, head.size(), head.data()));
  if (head.starts_with("version https://git-lfs")) {
    return BadFile("it is a Git LFS pointer; `git lfs pull` fetches the file itself");
  }
  uint64_t bytes = UINT64_MAX;
  if (head.size() >= kLengthBytes) std::memcpy(&bytes, head.data(), kLengthBytes);
  if (bytes <= kLongest && kLengthBytes + bytes <= file.size()) return bytes;
  return BadFile("it is not a safetensors file: its ", file.size(),
                 " bytes are cut short, or of another format");
}

}  // namespace

absl::StatusOr<std::vector<StoredTensor>> ReadSafetensorsIndex(const InputFile& file,
                                                               Allowance& memory) {
  TD_ASSIGN_OR_RETURN(const size_t header_bytes, HeaderBytes(file));
  TD_ASSIGN_OR_RETURN(const std::string text, file.Read(kLengthBytes, header_bytes, memory));
  TD_RETURN_IF_ERROR(memory.Add(ParsedJsonBytes(text)));
  Struct header;
  if (const absl::Status status = ParseJson(text, header); !status.ok()) {
    return BadFile("its header is damaged: ", status.message());
  }
  size_t end = kLengthBytes + header_bytes;
  std::vector<StoredTensor> tensors;
  for (const auto& [name, entry] : header.fields()) {
    if (name == "__metadata__") continue;
    StoredTensor& tensor = tensors.emplace_back(StoredTensor{.name = name});
    const absl::Status status = ReadEntry(entry, end, tensor);
    if (!status.ok()) return Within("tensor " + Quote(name), status);
  }
  std::ranges::sort(tensors, {},
                    [](const StoredTensor& each) { return std::pair(each.offset, each.bytes); });
  for (const StoredTensor& tensor : tensors) {
    if (tensor.offset != end) {
      return BadFile("tensor ", Quote(tensor.name), " begins at byte ", tensor.offset,
                     ", but what comes before it ends at ", end);
    }
    end += tensor.bytes;
  }
  if (end == file.size()) return tensors;
  return BadFile("its header describes ", end, " bytes, but it has ", file.size(),
                 end > file.size() ? ", so it is cut short" : ", so it is damaged");
}

std::string_view SafetensorsDTypeName(DType dtype) {
  return kDTypeNames[static_cast<size_t>(dtype)];
}

}  // namespace tensord
