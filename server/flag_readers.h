// The kinds of value that flags take.
#ifndef TENSORD_SERVER_FLAG_READERS_H_
#define TENSORD_SERVER_FLAG_READERS_H_

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"

namespace tensord::flags {

// How a flag's text is read: `parse` stores it, or returns false if it is not what `wanted` says.
struct Reader {
  std::string type;
  std::string wanted;
  std::function<bool(const std::string&)> parse;
  bool refuses_empty = false;  // Though its default is empty.
};

Reader Address(std::string& to, bool may_be_off);
// An unset shell variable must not leave a server without its tokens or TLS.
Reader Guarding(std::string& to, std::string type);
// A flag that needs no value on the command line.
Reader Switch(bool& to);
// `automatic` is what "auto" stands for, where the flag takes that.
Reader Count(uint64_t& to, uint64_t most, std::optional<uint64_t> automatic = std::nullopt);
Reader Size(uint64_t& to, uint64_t least, uint64_t most,
            std::optional<uint64_t> automatic = std::nullopt);
Reader Time(absl::Duration& to, bool may_be_zero);
Reader Fraction(double& to);
// Of a gRPC server, or empty.
Reader Url(std::string& to);

template <typename T>
Reader OneOf(T& to, const std::vector<std::pair<std::string, T>>& choices) {
  std::string names;
  for (const auto& [name, value] : choices) absl::StrAppend(&names, names.empty() ? "" : "|", name);
  return {names, "one of " + names, [choices, &to](const std::string& text) {
            for (const auto& [name, value] : choices) {
              if (absl::AsciiStrToLower(text) == name) return to = value, true;
            }
            return false;
          }};
}

}  // namespace tensord::flags

#endif  // TENSORD_SERVER_FLAG_READERS_H_
