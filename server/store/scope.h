#ifndef TENSORD_SERVER_STORE_SCOPE_H_
#define TENSORD_SERVER_STORE_SCOPE_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "kernels/tensor/error.h"

namespace tensord {

// The names that one call can see. A name in the store is a namespace and a name within it.
struct Scope {
  static constexpr size_t kMaxNameBytes = 512;
  // Where the model folder loads to when the server has tokens; without them it shares the
  // clients' one space. Every scope reads from it what it lacks itself, and only its own writes.
  static constexpr std::string_view kShared = "/shared";

  // The caller's: its token's name in --token-file, which is 1 to 64 of A-Z a-z 0-9 . _ - @ and
  // starts with a letter or digit. Empty for --token, and for a server without tokens.
  std::string space;
  std::string temp_space;  // For "tmp/" names; empty outside a stream.
  // The most bytes that the tensors, programs and runs of `space` may hold; 0 for no limit.
  uint64_t quota = 0;
  bool may_store = true;  // If not, it changes no name but those under "tmp/".
  bool is_admin = true;   // Whether it may reload and unload the model folder's models.

  static bool IsTemporary(std::string_view name) { return name.starts_with("tmp/"); }

  const std::string& SpaceOf(std::string_view name) const {
    return IsTemporary(name) ? temp_space : space;
  }

  absl::Status CheckName(std::string_view name) const {
    if (name.empty()) return Invalid("a tensor's name must not be empty");
    if (name.size() > kMaxNameBytes) {
      return Invalid("the name ", Quote(name), " has ", name.size(), " bytes, but at most ",
                     kMaxNameBytes, " are allowed");
    }
    if (IsTemporary(name) && temp_space.empty()) {
      return Invalid("the name ", Quote(name),
                     " starts with \"tmp/\", and such a name exists only ",
                     "within one RunStream call");
    }
    return absl::OkStatus();
  }

  // For a change of `name` that would outlast the call.
  absl::Status CheckMayStore(std::string_view name) const {
    if (may_store) return absl::OkStatus();
    return MakeError(
        absl::StatusCode::kPermissionDenied, "READ_ONLY_TOKEN", name,
        absl::StrCat("the token ", Quote(space), " is read-only, so it cannot change ", Quote(name),
                     "; it may run, and keep \"tmp/\" names in a stream"));
  }

  absl::Status CheckAdmin() const {
    if (is_admin) return absl::OkStatus();
    return MakeError(absl::StatusCode::kPermissionDenied, "NOT_ADMIN", "token-file",
                     absl::StrCat("the token ", Quote(space), " may not load or unload the models ",
                                  "of --model-dir; that takes one marked admin in --token-file"));
  }

  // The refusal to change what the shared space has.
  static absl::Status IsShared(std::string_view name) {
    return MakeError(absl::StatusCode::kPermissionDenied, "SHARED_NAME", name,
                     absl::StrCat(Quote(name), " comes from --model-dir, which all may read and ",
                                  "none may change; use another name"));
  }
};

}  // namespace tensord

#endif  // TENSORD_SERVER_STORE_SCOPE_H_
