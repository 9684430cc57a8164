// The file that --token-file names. No error quotes any of its text but a valid name.
#ifndef TENSORD_SERVER_ACCESS_TOKEN_FILE_H_
#define TENSORD_SERVER_ACCESS_TOKEN_FILE_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/store/scope.h"

namespace tensord {

// One name of the file. It has several tokens while one takes over from another.
struct TokenHolder {
  Scope scope;
  std::vector<std::string> tokens;
};

// At least one holder, and no token twice. `path` is for errors, which start with it and a line.
absl::StatusOr<std::vector<TokenHolder>> ParseTokenFile(std::string_view text,
                                                        std::string_view path);

// Whether a client could send it in a header.
absl::Status CheckToken(std::string_view token);

}  // namespace tensord

#endif  // TENSORD_SERVER_ACCESS_TOKEN_FILE_H_
