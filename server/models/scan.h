// What the names in the model folder stand for.
#ifndef TENSORD_SERVER_MODELS_SCAN_H_
#define TENSORD_SERVER_MODELS_SCAN_H_

#include <compare>
#include <map>
#include <string>
#include <vector>

#include "server/models/footprint.h"
#include "server/models/model_folder.h"

namespace tensord {

// A program and a file of tensors may share a name.
struct ModelKey {
  std::string name;
  ModelStatus::Kind kind = ModelStatus::Kind::kProgram;

  auto operator<=>(const ModelKey&) const = default;
};

struct FoundModel {
  std::string entry;  // The file or folder, within --model-dir.
  bool is_folder = false;
  std::vector<int64_t> versions;  // Rising. A single file is version 1, or 0 if it holds tensors.
  absl::Status error;             // Why it cannot be loaded, whatever its files hold.
};

// Opens no file. Leaves out hidden names and whatever is no model.
absl::StatusOr<std::map<ModelKey, FoundModel>> ScanModelFolder(const Path& root);

bool HasExtension(const Path& path, std::string_view extension);

}  // namespace tensord

#endif  // TENSORD_SERVER_MODELS_SCAN_H_
