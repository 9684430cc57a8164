// The kinds of file that hold tensors.
#ifndef TENSORD_FORMATS_FILES_FORMAT_H_
#define TENSORD_FORMATS_FILES_FORMAT_H_

#include <optional>
#include <string_view>

#include "absl/status/statusor.h"

namespace tensord::files {

// kCsv and kTsv differ only when written: a reader finds the delimiter in the text.
enum class Format : uint8_t { kNpy, kNpz, kSafetensors, kJson, kCsv, kTsv };

// The usual extension, without its dot.
std::string_view FormatName(Format format);
// Takes such a name in any letter case. The error lists them.
absl::StatusOr<Format> ParseFormat(std::string_view name);
// What the extension of `path` says, if anything.
std::optional<Format> FormatOfPath(std::string_view path);

constexpr bool HoldsSeveral(Format format) {
  return format == Format::kNpz || format == Format::kSafetensors || format == Format::kJson;
}

}  // namespace tensord::files

#endif  // TENSORD_FORMATS_FILES_FORMAT_H_
