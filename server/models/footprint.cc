#include "server/models/footprint.h"

#include <sys/stat.h>

#include <algorithm>

#include "kernels/tensor/error.h"

namespace tensord {
namespace {

absl::Status Outside(std::string_view how) {
  return MakeError(absl::StatusCode::kInvalidArgument, "BAD_MODEL", "",
                   absl::StrCat("it ", how, ", but a model may read only within its own folder"));
}

}  // namespace

Footprint::Stamp Footprint::StampOf(const std::string& path) {
  struct stat about = {};
  if (stat(path.c_str(), &about) != 0) return {};
  return {static_cast<int64_t>(about.st_dev),
          static_cast<int64_t>(about.st_ino),
          about.st_size,
          about.st_mtim.tv_sec,
          about.st_mtim.tv_nsec,
          about.st_ctim.tv_sec,
          about.st_ctim.tv_nsec};
}

bool Footprint::Exists(const Path& path) {
  return stamps_.try_emplace(path.native(), StampOf(path)).first->second != Stamp();
}

absl::StatusOr<InputFile> Footprint::Open(const Path& path) {
  Exists(path);
  return InputFile::Open(path);
}

absl::StatusOr<InputFile> Footprint::OpenWithin(const Path& home, const Path& base,
                                                std::string_view name) {
  if (name.find('\0') != std::string_view::npos) return Invalid("its name holds a zero byte");
  const Path relative(name);
  if (relative.is_absolute()) return Outside("is an absolute path");
  if (std::count(relative.begin(), relative.end(), Path("..")) != 0) return Outside("has \"..\"");
  Exists(base / relative);
  std::error_code error;
  const Path real_home = std::filesystem::canonical(home, error);
  if (error) return FileError(error.value());
  const Path real = std::filesystem::canonical(base / relative, error);
  if (error) return FileError(error.value());
  if (std::mismatch(real_home.begin(), real_home.end(), real.begin(), real.end()).first !=
      real_home.end()) {
    return Outside("leads elsewhere through a symbolic link");
  }
  return InputFile::Open(real);
}

bool Footprint::Changed() const {
  return std::ranges::any_of(stamps_,
                             [](const auto& file) { return StampOf(file.first) != file.second; });
}

}  // namespace tensord
