#ifndef TENSORD_SERVER_CONFIG_FILE_H_
#define TENSORD_SERVER_CONFIG_FILE_H_

#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace tensord {

// Reads a flat TOML file, and gives each value as the text of its flag: a list is joined with
// commas. A key may have underscores for dashes. One that is not among `keys` is an error.
absl::StatusOr<std::map<std::string, std::string>> ReadConfigFile(
    const std::string& path, absl::Span<const std::string_view> keys);

}  // namespace tensord

#endif  // TENSORD_SERVER_CONFIG_FILE_H_
