#include "formats/files/format.h"

#include <array>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "kernels/tensor/error.h"

namespace tensord::files {
namespace {

// In the order of Format.
constexpr std::array<std::string_view, 6> kNames = {"npy",  "npz", "safetensors",
                                                    "json", "csv", "tsv"};

}  // namespace

std::string_view FormatName(Format format) { return kNames[static_cast<size_t>(format)]; }

absl::StatusOr<Format> ParseFormat(std::string_view name) {
  for (size_t i = 0; i < kNames.size(); ++i) {
    if (absl::EqualsIgnoreCase(name, kNames[i])) return static_cast<Format>(i);
  }
  return Invalid("there is no format ", Quote(name), "; there are ", absl::StrJoin(kNames, ", "));
}

std::optional<Format> FormatOfPath(std::string_view path) {
  const size_t dot = path.rfind('.');
  if (dot == std::string_view::npos) return std::nullopt;
  const absl::StatusOr<Format> format = ParseFormat(path.substr(dot + 1));
  return format.ok() ? std::optional(*format) : std::nullopt;
}

}  // namespace tensord::files
