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

  std::string space;       // The caller's.
  std::string temp_space;  // For "tmp/" names; empty outside a stream.
  // The most bytes that the tensors, programs and runs of `space` may hold; 0 for no limit.
  uint64_t quota = 0;
  bool may_store = true;  // If not, it changes no name but those under "tmp/".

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
};

}  // namespace tensord

#endif  // TENSORD_SERVER_STORE_SCOPE_H_
