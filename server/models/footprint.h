#ifndef TENSORD_SERVER_MODELS_FOOTPRINT_H_
#define TENSORD_SERVER_MODELS_FOOTPRINT_H_

#include <array>
#include <filesystem>
#include <map>
#include <string>

#include "formats/input_file.h"

namespace tensord {

using Path = std::filesystem::path;

// The files that a load has opened or looked for, as they then were.
class Footprint {
 public:
  bool Exists(const Path& path);
  absl::StatusOr<InputFile> Open(const Path& path);
  // For a name that a model gives, relative to `base`. Refuses one that is absolute, has "..", or
  // leads out of `home` through a symbolic link.
  absl::StatusOr<InputFile> OpenWithin(const Path& home, const Path& base, std::string_view name);

  // Whether any has since been written, replaced, made or removed.
  bool Changed() const;

 private:
  // Device, inode, size and times; all zero if there is no such file.
  using Stamp = std::array<int64_t, 7>;

  static Stamp StampOf(const std::string& path);

  std::map<std::string, Stamp> stamps_;
};

}  // namespace tensord

#endif  // TENSORD_SERVER_MODELS_FOOTPRINT_H_
