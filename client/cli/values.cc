#include "client/cli/values.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "client/cli/arguments.h"
#include "kernels/tensor/shape.h"

namespace tensord::client::cli {
namespace {

Value ParseScalar(std::string_view text) {
  if (absl::EqualsIgnoreCase(text, "true")) return true;
  if (absl::EqualsIgnoreCase(text, "false")) return false;
  if (int64_t number = 0; absl::SimpleAtoi(text, &number)) return number;
  if (uint64_t number = 0; absl::SimpleAtoi(text, &number)) return number;
  // A number too large for a double stays text, for the server to refuse.
  if (double number = 0; absl::SimpleAtod(text, &number) &&
                         (!std::isinf(number) || absl::StrContainsIgnoreCase(text, "inf"))) {
    return number;
  }
  return std::string(text);
}

// Takes one item off `text`.
std::optional<Value> TakeItem(std::string_view& text, int depth) {
  const auto take = [&](std::string_view mark) {
    text = absl::StripLeadingAsciiWhitespace(text);
    return absl::ConsumePrefix(&text, mark);
  };
  if (take("[")) {
    if (depth == kMaxRank) return std::nullopt;
    Value::List items;
    while (!take("]")) {
      if (!items.empty() && !take(",")) return std::nullopt;
      std::optional<Value> item = TakeItem(text, depth + 1);
      if (!item) return std::nullopt;
      items.push_back(*std::move(item));
    }
    return Value(std::move(items));
  }
  const bool quoted = take("\"");
  const std::string_view word = text.substr(0, text.find_first_of(quoted ? "\"" : ",[] \t\r\n"));
  text.remove_prefix(word.size());
  if (quoted ? !take("\"") : word.empty()) return std::nullopt;
  return quoted ? Value(std::string(word)) : ParseScalar(word);
}

std::optional<Value> ParseList(std::string_view text) {
  std::optional<Value> list = TakeItem(text, 0);
  return absl::StripAsciiWhitespace(text).empty() ? list : std::nullopt;
}

// Python's (2, 3) and (2,) as [2, 3] and [2].
std::string WithoutParentheses(std::string_view text) {
  if (!text.starts_with('(') || !text.ends_with(')')) return std::string(text);
  return absl::StrCat("[", absl::StripSuffix(text.substr(1, text.size() - 2), ","), "]");
}

}  // namespace

Result<Value> ParseValue(std::string_view text) {
  if (const std::string list = WithoutParentheses(text); list != text) {
    if (std::optional<Value> items = ParseList(list)) return *std::move(items);
  }
  if (text.starts_with('[')) {
    if (std::optional<Value> list = ParseList(text)) return *std::move(list);
    return Usage(Quote(text), " is not a list such as [1,2] or [[1,2],[3,4]]");
  }
  if (absl::StrContains(text, ',')) {
    std::optional<Value> list = ParseList(absl::StrCat("[", text, "]"));
    const auto is_text = [](const Value& x) { return std::holds_alternative<std::string>(x.data); };
    if (list && std::ranges::none_of(std::get<Value::List>(list->data), is_text)) {
      return *std::move(list);
    }
  }
  return ParseScalar(text);
}

Result<Shape> ParseShape(std::string_view text) {
  const auto bad = [&] { return Usage(Quote(text), " is not a shape such as 2,3 or [4,-1]"); };
  const std::string sizes = WithoutParentheses(text);
  const std::optional<Value> list =
      ParseList(sizes.starts_with('[') ? sizes : absl::StrCat("[", sizes, "]"));
  if (!list) return bad();
  Shape shape;
  for (const Value& item : std::get<Value::List>(list->data)) {
    const auto* size = std::get_if<int64_t>(&item.data);
    if (size == nullptr) return bad();
    shape.push_back(*size);
  }
  return shape;
}

}  // namespace tensord::client::cli
