#include "server/models/scan.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "server/telemetry/log.h"

namespace tensord {
namespace {

absl::StatusOr<std::vector<std::string>> VisibleNames(const Path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator it(folder, error), end; !error && it != end;
       it.increment(error)) {
    std::string name = it->path().filename();
    if (!name.starts_with('.')) names.push_back(std::move(name));
  }
  if (error) return FileError(error.value());
  std::ranges::sort(names);
  return names;
}

bool IsFolder(const Path& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored);
}

// Returns whether the folder is meant as a model.
bool ScanVersions(const Path& folder, FoundModel& model) {
  if (model.entry == "lost+found") return false;
  const absl::StatusOr<std::vector<std::string>> names = VisibleNames(folder);
  model.error = names.status();
  if (!names.ok()) return true;
  bool meant = false;
  for (const std::string& name : *names) {
    const bool numeric = std::ranges::all_of(name, absl::ascii_isdigit);
    meant = meant || numeric || name == "config.pbtxt" || HasExtension(name, ".onnx");
    int64_t number = 0;
    if (numeric && name[0] != '0' && absl::SimpleAtoi(name, &number) && IsFolder(folder / name)) {
      model.versions.push_back(number);
    }
  }
  std::ranges::sort(model.versions);
  return meant;
}

}  // namespace

bool HasExtension(const Path& path, std::string_view extension) {
  return absl::EqualsIgnoreCase(path.extension().native(), extension);
}

absl::StatusOr<std::map<ModelKey, FoundModel>> ScanModelFolder(const Path& root) {
  const absl::StatusOr<std::vector<std::string>> entries = VisibleNames(root);
  if (!entries.ok()) {
    return Within(absl::StrCat("--model-dir ", Printable(root.native())), entries.status());
  }
  std::map<ModelKey, FoundModel> models;
  for (const std::string& entry : *entries) {
    ModelKey key{.name = Path(entry).stem()};
    FoundModel model{.entry = entry, .is_folder = IsFolder(root / entry)};
    bool is_model = true;
    if (model.is_folder) {
      key.name = entry;
      is_model = ScanVersions(root / entry, model);
    } else if (HasExtension(entry, ".safetensors")) {
      key.kind = ModelStatus::Kind::kTensors;
      model.versions = {0};
    } else {
      is_model = HasExtension(entry, ".onnx") || HasExtension(entry, ".json");
      model.versions = {1};
    }
    if (!is_model || !IsUtf8(entry)) {
      Log(is_model ? LogLevel::kWarn : LogLevel::kInfo,
          absl::StrCat("--model-dir: passing over \"", Printable(entry), "\", ",
                       is_model ? "whose name is not UTF-8" : "which is no model"));
      continue;
    }
    const auto [it, is_new] = models.try_emplace(key, std::move(model));
    if (is_new) continue;
    it->second.error =
        MakeError(absl::StatusCode::kFailedPrecondition, "NAME_TAKEN", key.name,
                  absl::StrCat(Quote(entry), " has the same name; keep one of them"));
  }
  return models;
}

}  // namespace tensord
