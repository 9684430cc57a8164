#include "server/access/token_file.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "formats/input_file.h"
#include "server/quantities.h"
#include "toml++/toml.h"

namespace tensord {
namespace {

constexpr size_t kLongestName = 64;
// Well within the 8 KiB that gRPC allows for all of a call's headers.
constexpr size_t kLongestToken = 4096;
constexpr std::string_view kForm =
    "each holder is a line [name], and below it a line token = \"...\"";

bool IsName(std::string_view name) {
  return !name.empty() && name.size() <= kLongestName && absl::ascii_isalnum(name[0]) &&
         std::ranges::all_of(
             name, [](char c) { return absl::ascii_isalnum(c) || absl::StrContains("._-@", c); });
}

// Whether that line is, up to a comment. The first line may begin with a byte order mark.
bool IsAscii(std::string_view text, size_t line) {
  absl::ConsumePrefix(&text, "\xef\xbb\xbf");
  for (; line > 1 && absl::StrContains(text, '\n'); --line) text.remove_prefix(text.find('\n') + 1);
  return std::ranges::all_of(text.substr(0, text.find_first_of("#\n")), absl::ascii_isascii);
}

class Parser {
 public:
  explicit Parser(std::string_view path) : path_(path) {}

  absl::StatusOr<std::vector<TokenHolder>> Parse(std::string_view text) {
    if (absl::StrContains(text, '\0') || !IsUtf8(text)) {
      return Invalid(path_, ": it is not UTF-8 text; save it as that");
    }
    const std::string lines = absl::StrReplaceAll(text, {{"\r\n", "\n"}, {"\r", "\n"}});
    toml::table file;
    try {
      file = toml::parse(lines);
    } catch (const toml::parse_error& error) {
      // The parser's own description may quote a token.
      if (absl::StrContains(error.description(), "cannot redefine")) {
        return At(error.source(), "this name or setting is given twice; for two tokens of one ",
                  "name, write token = [\"...\", \"...\"]");
      }
      if (!IsAscii(lines, error.source().begin.line)) {
        return At(error.source(), "this line has a character that is not ASCII, such as a curly ",
                  "quote or a no-break space; type it again, with straight quotes");
      }
      return At(error.source(), "this is not TOML, at column ", error.source().begin.column, "; ",
                kForm, ", with tokens and sizes in straight quotes, and comments after #");
    }
    std::vector<TokenHolder> holders;
    for (const auto& [name, node] : file) {
      TD_ASSIGN_OR_RETURN(holders.emplace_back(), ReadHolder(name, node));
    }
    if (holders.empty()) return Invalid(path_, ": it holds no token; ", kForm);
    return holders;
  }

 private:
  template <typename... Parts>
  absl::Status At(const toml::source_region& where, const Parts&... parts) const {
    return Invalid(path_, ":", where.begin.line, ": ", parts...);
  }

  absl::StatusOr<TokenHolder> ReadHolder(const toml::key& name, const toml::node& node) {
    const toml::table* table = node.as_table();
    if (table == nullptr) return At(name.source(), "this belongs to no [name]; ", kForm);
    if (!IsName(name.str())) {
      return At(name.source(), "a name has 1 to ", kLongestName,
                " of A-Z a-z 0-9 . _ - @, and starts with a letter or a digit");
    }
    TokenHolder holder{.scope = {.space = std::string(name.str()), .is_admin = false}};
    std::vector<std::string> seen;
    for (const auto& [key, value] : *table) {
      std::string setting = absl::StrReplaceAll(key.str(), {{"_", "-"}});
      if (std::ranges::count(seen, setting) != 0) {
        return At(key.source(), "this setting is given twice");
      }
      TD_RETURN_IF_ERROR(ReadSetting(setting, value, holder));
      seen.push_back(std::move(setting));
    }
    if (holder.tokens.empty()) return At(name.source(), "this name has no token; ", kForm);
    return holder;
  }

  absl::Status ReadSetting(std::string_view key, const toml::node& value, TokenHolder& holder) {
    if (value.is_table()) {
      return At(value.source(), "a name with a dot needs quotes, as in [\"ann.lee\"]");
    }
    if (key == "token") {
      const toml::array* list = value.as_array();
      if (list == nullptr) return AddToken(value, holder);
      for (const toml::node& item : *list) TD_RETURN_IF_ERROR(AddToken(item, holder));
      return absl::OkStatus();
    }
    if (key == "quota") return ReadQuota(value, holder.scope.quota);
    if (key != "read-only" && key != "admin") {
      return At(value.source(), "the only settings are token, quota, read-only and admin");
    }
    const auto* flag = value.as_boolean();
    if (flag == nullptr) return At(value.source(), key, " must be true or false, without quotes");
    if (key == "admin") {
      holder.scope.is_admin = flag->get();
    } else {
      holder.scope.may_store = !flag->get();
    }
    return absl::OkStatus();
  }

  absl::Status ReadQuota(const toml::node& value, uint64_t& quota) const {
    // A bare 8 is far more likely to mean gigabytes than bytes.
    constexpr uint64_t kLeast = 64 << 10;
    if (const auto* text = value.as_string()) quota = ParseSize(text->get()).value_or(0);
    if (const auto* bytes = value.as_integer()) quota = std::max<int64_t>(bytes->get(), 0);
    if (quota >= kLeast) return absl::OkStatus();
    return At(value.source(), "quota must be a size such as \"512MiB\" or \"8G\", of at least ",
              FormatBytes(kLeast), "; leave it out for none");
  }

  absl::Status AddToken(const toml::node& value, TokenHolder& holder) {
    const auto* text = value.as_string();
    if (text == nullptr) return At(value.source(), "a token must be in quotes");
    // The clients strip theirs too.
    const std::string token(absl::StripAsciiWhitespace(text->get()));
    if (const absl::Status status = CheckToken(token); !status.ok()) {
      return At(value.source(), status.message());
    }
    const auto [other, is_new] = line_of_token_.try_emplace(token, value.source().begin.line);
    if (!is_new) return At(value.source(), "this token is also on line ", other->second);
    holder.tokens.push_back(token);
    return absl::OkStatus();
  }

  const std::string_view path_;
  absl::flat_hash_map<std::string, uint32_t> line_of_token_;
};

}  // namespace

absl::StatusOr<std::vector<TokenHolder>> ParseTokenFile(std::string_view text,
                                                        std::string_view path) {
  return Parser(path).Parse(text);
}

absl::Status CheckToken(std::string_view token) {
  if (token.empty()) return Invalid("the token is empty");
  if (token.size() > kLongestToken) {
    return Invalid("a token has at most ", kLongestToken, " characters");
  }
  if (absl::StartsWithIgnoreCase(token, "bearer ")) {
    return Invalid("leave the word Bearer out of the token; clients add it");
  }
  if (!std::ranges::all_of(token, absl::ascii_isgraph)) {
    return Invalid("a token may hold only printable ASCII characters, and no spaces");
  }
  return absl::OkStatus();
}

}  // namespace tensord
