// The names of an entry's files. They are made of its number alone, never of a client's text.
#ifndef TENSORD_SERVER_DURABLE_FILE_NAMES_H_
#define TENSORD_SERVER_DURABLE_FILE_NAMES_H_

#include <optional>
#include <string>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "server/durable/manifest.h"

namespace tensord::durable {

inline constexpr char kDamagedFolder[] = "damaged";
inline constexpr size_t kNumberDigits = 16;

inline std::string PathOf(uint64_t file, std::string_view suffix) {
  return absl::StrCat(kFilesFolder, "/", absl::Hex(file, absl::kZeroPad16), suffix);
}

inline std::string BasePath(uint64_t file, Kind kind) {
  return PathOf(file, kind == Kind::kTensor ? ".safetensors" : ".program");
}
// A base has this name until it is committed, which tells a leftover from a file that is unknown.
inline std::string NewPath(uint64_t file) { return PathOf(file, ".new"); }
inline std::string LogPath(uint64_t file) { return PathOf(file, ".rows"); }

// The number that a name within a folder begins with.
inline std::optional<uint64_t> NumberOf(std::string_view name) {
  uint64_t file = 0;
  // The highest are no server's, and would leave it none.
  if (name.size() <= kNumberDigits || name[0] != '0' ||
      !absl::SimpleHexAtoi(name.substr(0, kNumberDigits), &file)) {
    return std::nullopt;
  }
  return file;
}

}  // namespace tensord::durable

#endif  // TENSORD_SERVER_DURABLE_FILE_NAMES_H_
