#include "server/durable/tidy.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "kernels/tensor/error.h"
#include "server/durable/file_names.h"
#include "server/telemetry/log.h"

namespace tensord::durable {
namespace {

// Logs the first few of a kind, and then how many more there are.
class Report {
 public:
  Report(LogLevel level, std::string_view kind) : level_(level), kind_(kind) {}
  ~Report() {
    if (count_ > kMostShown) {
      Log(level_, absl::StrCat(count_ - kMostShown, " more files are ", kind_));
    }
  }

  void Add(std::string_view line) {
    if (++count_ <= kMostShown) Log(level_, line);
  }

 private:
  static constexpr size_t kMostShown = 20;

  const LogLevel level_;
  const std::string_view kind_;
  size_t count_ = 0;
};

}  // namespace

absl::StatusOr<uint64_t> Tidy(FileSystem& files, Manifest& manifest) {
  TD_ASSIGN_OR_RETURN(const std::vector<std::string> names, files.List(kFilesFolder));
  absl::flat_hash_set<std::string> paths;
  for (const std::string& name : names) paths.insert(absl::StrCat(kFilesFolder, "/", name));

  std::map<uint64_t, Kind> leftovers;
  uint64_t last_file = 0;
  absl::Status status;
  manifest.Inspect([&](const Contents& contents) {
    Report missing(LogLevel::kError, "missing");
    for (const auto& [key, entry] : contents.entries) {
      const std::string base = BasePath(entry.file, key.kind);
      const bool unnamed = paths.erase(NewPath(entry.file)) != 0;
      if (paths.erase(base) == 0) {
        if (unnamed) status.Update(files.Rename(NewPath(entry.file), base));
        if (!unnamed) missing.Add(absl::StrCat(key.Describe(), ": ", base, " is missing"));
      }
      if (paths.erase(LogPath(entry.file)) == 0 && entry.log.bytes != 0) {
        missing.Add(absl::StrCat(key.Describe(), ": ", LogPath(entry.file), " is missing"));
      }
    }
    leftovers = contents.retired;
    last_file = contents.last_file;
  });
  TD_RETURN_IF_ERROR(status);

  for (const std::string& name : names) {
    const std::optional<uint64_t> file = NumberOf(name);
    if (!file) continue;
    last_file = std::max(last_file, *file);
    const bool has_base = paths.contains(BasePath(*file, Kind::kTensor)) ||
                          paths.contains(BasePath(*file, Kind::kProgram));
    if (!has_base && paths.contains(NewPath(*file))) leftovers.emplace(*file, Kind::kTensor);
  }
  for (const auto& [file, kind] : leftovers) {
    const size_t found =
        paths.erase(BasePath(file, kind)) + paths.erase(NewPath(file)) + paths.erase(LogPath(file));
    if (found == 0 || RemoveFiles(files, file, kind).ok()) manifest.Forget(file);
  }
  Report unknown(LogLevel::kWarn, "unknown");
  for (const std::string& path : paths) {
    unknown.Add(absl::StrCat(Quote(path), " of --data-dir is not in the manifest, and is kept"));
  }
  // No number is used twice, so that nothing is ever moved over a file that was set aside.
  const absl::StatusOr<std::vector<std::string>> damaged = files.List(kDamagedFolder);
  if (absl::IsNotFound(damaged.status())) return last_file;
  TD_RETURN_IF_ERROR(damaged.status());
  for (const std::string& name : *damaged) {
    last_file = std::max(last_file, NumberOf(name).value_or(0));
  }
  return last_file;
}

absl::Status RemoveFiles(FileSystem& files, uint64_t file, Kind kind) {
  TD_RETURN_IF_ERROR(files.Remove(LogPath(file)));
  TD_RETURN_IF_ERROR(files.Remove(BasePath(file, kind)));
  return files.Remove(NewPath(file));
}

void SetAside(FileSystem& files, const Key& key, const Entry& entry) {
  files.MakeFolder(kDamagedFolder).IgnoreError();
  for (const std::string& path : {BasePath(entry.file, key.kind), LogPath(entry.file)}) {
    const std::string kept = absl::StrCat(kDamagedFolder, path.substr(path.find('/')));
    const absl::Status status = files.Rename(path, kept);
    if (absl::IsNotFound(status)) continue;
    Log(LogLevel::kWarn, absl::StrCat("a damaged file of ", key.Describe(), " is kept as ",
                                      status.ok() ? kept : path));
  }
}

}  // namespace tensord::durable
