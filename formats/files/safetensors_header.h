#ifndef TENSORD_FORMATS_FILES_SAFETENSORS_HEADER_H_
#define TENSORD_FORMATS_FILES_SAFETENSORS_HEADER_H_

#include <map>
#include <string>
#include <vector>

#include "formats/files/writer.h"

namespace tensord::files {

// The key that no tensor may have.
inline constexpr std::string_view kSafetensorsMetadata = "__metadata__";

// All that comes before the elements of `tensors`, padded to a multiple of `alignment` for readers
// that map the file. All text is UTF-8.
std::string SafetensorsHeader(const std::vector<TensorEntry>& tensors,
                              const std::map<std::string, std::string>& metadata, size_t alignment);

}  // namespace tensord::files

#endif  // TENSORD_FORMATS_FILES_SAFETENSORS_HEADER_H_
