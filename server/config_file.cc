#include "server/config_file.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "kernels/tensor/error.h"
#include "toml++/toml.h"

namespace tensord {
namespace {

std::optional<std::string> AsText(const toml::node& node) {
  if (const auto* text = node.as_string()) return text->get();
  if (const auto* whole = node.as_integer()) return absl::StrCat(whole->get());
  if (const auto* real = node.as_floating_point()) return std::to_string(real->get());
  if (const auto* flag = node.as_boolean()) return flag->get() ? "true" : "false";
  const toml::array* list = node.as_array();
  if (list == nullptr) return std::nullopt;
  std::vector<std::string> items;
  for (const toml::node& item : *list) {
    std::optional<std::string> text = AsText(item);
    if (!text) return std::nullopt;
    items.push_back(*std::move(text));
  }
  return absl::StrJoin(items, ",");
}

bool LineHas(const std::string& path, size_t number, std::string_view word) {
  std::ifstream file(path);
  std::string line;
  for (size_t i = 0; i < number && std::getline(file, line);) ++i;
  return absl::StrContainsIgnoreCase(line, word);
}

}  // namespace

absl::StatusOr<std::map<std::string, std::string>> ReadConfigFile(
    const std::string& path, absl::Span<const std::string_view> keys) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) {
    return Invalid("there is no config file ", Quote(path));
  }
  const auto at = [&](const toml::source_region& where) {
    return absl::StrCat(path, ":", where.begin.line, ": ");
  };
  toml::table table;
  try {
    table = toml::parse_file(path);
  } catch (const toml::parse_error& error) {
    // The parser's description may quote the value.
    const bool is_secret = LineHas(path, error.source().begin.line, "token");
    return Invalid(
        at(error.source()), is_secret ? "this line cannot be read" : error.description(),
        " (the file must be TOML in UTF-8, with sizes, times, addresses and tokens in quotes)");
  }
  std::map<std::string, std::string> values;
  for (const auto& [key, node] : table) {
    std::string name(key.str());
    std::ranges::replace(name, '_', '-');
    if (std::ranges::count(keys, name) == 0) {
      return Invalid(at(key.source()), "there is no setting ", Quote(key.str()),
                     node.is_table() ? "; settings stand at the top, outside any [table]"
                                     : Suggest(name, keys));
    }
    // A list would be joined into one token, and a number may be spelt otherwise than it was.
    if (name == "token" && !node.is_string()) {
      return Invalid(at(key.source()), "token must be one string, in quotes");
    }
    const std::optional<std::string> text = AsText(node);
    if (!text) return Invalid(at(key.source()), name, " must be a string, a number or a list");
    if (!values.emplace(name, *text).second)
      return Invalid(at(key.source()), name, " is set twice");
  }
  return values;
}

}  // namespace tensord
