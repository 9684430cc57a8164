#include "formats/files/safetensors_header.h"

#include "absl/strings/str_join.h"
#include "formats/files/encoder.h"
#include "formats/files/io.h"
#include "formats/safetensors.h"

namespace tensord::files {

std::string SafetensorsHeader(const std::vector<TensorEntry>& tensors,
                              const std::map<std::string, std::string>& metadata,
                              size_t alignment) {
  std::vector<std::string> members;
  if (!metadata.empty()) {
    const auto pair = [](std::string* out, const auto& item) {
      absl::StrAppend(out, JsonString(item.first), ":", JsonString(item.second));
    };
    members.push_back(absl::StrCat(JsonString(kSafetensorsMetadata), ":{",
                                   absl::StrJoin(metadata, ",", pair), "}"));
  }
  size_t offset = 0;
  for (const TensorEntry& tensor : tensors) {
    const size_t end = offset + ByteSize(tensor.dtype, tensor.shape);
    members.push_back(absl::StrCat(JsonString(tensor.name), R"(:{"dtype":")",
                                   SafetensorsDTypeName(tensor.dtype), R"(","shape":[)",
                                   absl::StrJoin(tensor.shape, ","), R"(],"data_offsets":[)",
                                   offset, ",", end, "]}"));
    offset = end;
  }
  std::string header = absl::StrCat("{", absl::StrJoin(members, ","), "}");
  header.append((alignment - (sizeof(uint64_t) + header.size()) % alignment) % alignment, ' ');
  return Pack(uint64_t{header.size()}) + header;
}

}  // namespace tensord::files
