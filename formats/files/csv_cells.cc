#include "formats/files/csv_cells.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "kernels/tensor/error.h"

namespace tensord::files {
namespace {

constexpr size_t kNone = std::string_view::npos;
constexpr size_t kLongestCell = size_t{1} << 16;

// Also takes off spaces that do not break or have no width, and a byte order mark.
void Trim(std::string& cell) {
  constexpr std::array<std::string_view, 9> kSpaces = {
      " ", "\t", "\n", "\u00a0", "\u2009", "\u200b", "\u202f", "\u3000", "\ufeff"};
  const auto is_plain = [](char c) { return c > ' ' && c < '\x7f'; };
  if (cell.empty() || (is_plain(cell.front()) && is_plain(cell.back()))) return;
  // Windows-1252 has the first of them as one byte.
  const bool code_page = !IsUtf8(cell);
  std::string_view text = cell;
  const auto take = [&](std::string_view space) {
    return absl::ConsumePrefix(&text, space) || absl::ConsumeSuffix(&text, space);
  };
  while (std::ranges::any_of(kSpaces, take) || (code_page && take("\xa0"))) {
  }
  cell = std::string(text);
}

// With the signs of typography, and the wide forms of East Asian keyboards, as plain ones.
std::string InAscii(std::string_view text) {
  if (std::ranges::all_of(text, absl::ascii_isascii)) return std::string(text);
  if (!IsUtf8(text))
    return absl::StrReplaceAll(text, {{"\x96", "-"}, {"\xa0", "'"}, {"\x92", "'"}});
  std::string plain = absl::StrReplaceAll(text, {{"\u2212", "-"},
                                                 {"\u2013", "-"},
                                                 {"\u00a0", "'"},
                                                 {"\u2009", "'"},
                                                 {"\u202f", "'"},
                                                 {"\u2019", "'"},
                                                 {"\u221e", "inf"}});
  // U+FF01 to U+FF3F are '!' to '_'.
  for (size_t at = 0; (at = plain.find("\xef\xbc", at)) != kNone;) {
    plain.replace(at, 3, 1, static_cast<char>(plain[at + 2] - '\x80' + ' '));
  }
  return plain;
}

// Takes the separators out of "12,345,678". False unless the groups are of three.
bool Ungroup(std::string& text, size_t begin, size_t end, char separator) {
  const size_t first = text.find(separator, begin);
  if (first == begin || first - begin > 3 || text[begin] == '0' || (end - first) % 4 != 0) {
    return false;
  }
  for (size_t i = begin; i < end; ++i) {
    const bool between = i >= first && (i - first) % 4 == 0;
    if (between ? text[i] != separator : !absl::ascii_isdigit(text[i])) return false;
  }
  for (size_t i = end; i > first; i -= 4) text.erase(i - 4, 1);
  return true;
}

}  // namespace

void CellScanner::SkipPadding() {
  while (IsPadding(cursor_.Peek())) cursor_.Get();
}

CellScanner::Line CellScanner::StartLine() {
  SkipPadding();
  const int first = cursor_.Peek();
  if (first == Cursor::kEnd) return Line::kEnd;
  Line line = first == '\n' ? Line::kBlank : Line::kRow;
  if (first == '#') {
    // Only with a space after it: #N/A is a cell.
    const std::string_view text = cursor_.Ahead(8);
    const size_t next = text.find_first_not_of('#');
    if (text == "#" ||
        (next != kNone && (text[next] == ' ' ||
                           (next == 1 && text[1] != delimiter_ && absl::ascii_isspace(text[1]))))) {
      line = Line::kComment;
    }
  } else if (first != '\n' && (first == delimiter_ || first == '"')) {
    const std::string_view text = cursor_.Ahead(kLongestCell);
    const std::array<char, 4> filler = {delimiter_, '"', ' ', '\t'};
    const size_t end = text.find_first_not_of(filler.data(), 0, filler.size());
    const bool ends =
        end == kNone ? text.size() < kLongestCell : text[end] == '\n' || text[end] == '\r';
    const std::string_view row = text.substr(0, end);
    if (ends && delimiter_ != kNoDelimiter && absl::StrContains(row, delimiter_) &&
        std::ranges::count(row, '"') % 2 == 0) {
      line = Line::kOnlyDelimiters;
    }
  }
  if (line != Line::kRow) cursor_.SkipLine();
  return line;
}

absl::Status CellScanner::ReadQuoted(std::string& text) {
  const int64_t line = cursor_.line();
  cursor_.Get();
  for (int c = cursor_.Get(); c != '"' || cursor_.Peek() == '"'; c = cursor_.Get()) {
    if (c == Cursor::kEnd || text.size() > kLongestCell) {
      TD_RETURN_IF_ERROR(cursor_.status());
      return Invalid("line ", line, ": a quote is opened and not closed");
    }
    if (c == '"') cursor_.Get();
    text += static_cast<char>(c);
  }
  return absl::OkStatus();
}

absl::Status CellScanner::Next(Cell& cell) {
  const auto ends_cell = [&](int c) {
    return c == delimiter_ || c == '\n' || c == Cursor::kEnd ||
           (c == '\t' && delimiter_ == kBlanks);
  };
  cell.text.clear();
  SkipPadding();
  cell.quoted = cursor_.Peek() == '"';
  if (cell.quoted) {
    TD_RETURN_IF_ERROR(ReadQuoted(cell.text));
    if (delimiter_ != kBlanks) SkipPadding();
    // So that "1"2 is not 12.
    if (!ends_cell(cursor_.Peek())) cell.text = absl::StrCat("\"", cell.text, "\"");
  }
  while (!ends_cell(cursor_.Peek())) {
    cell.text += static_cast<char>(cursor_.Get());
    if (cell.text.size() > kLongestCell) {
      return Invalid("line ", cursor_.line(), ": ", Show(cell.text), " is too long for a cell");
    }
  }
  Trim(cell.text);
  if (delimiter_ == kBlanks) SkipPadding();
  cell.last = cursor_.Peek() == '\n' || cursor_.Peek() == Cursor::kEnd;
  if (cell.last || delimiter_ != kBlanks) cursor_.Get();
  return cursor_.status();
}

std::optional<CellNumber> ParseCell(std::string_view text, Notation notation) {
  if (notation.decimal == '.' || !absl::StrContains(text, '.')) {
    if (const std::optional<Number> number = ParseNumber(text)) return CellNumber{*number};
  }
  std::string plain = InAscii(text);
  const char other = notation.Other().decimal;
  const size_t begin = plain.find_first_of("+-") == 0 ? 1 : 0;
  const size_t mark = plain.find(notation.decimal);
  const size_t end = std::min(mark, plain.size());
  if (mark != kNone) {
    // "1," and ",5" are more likely the remains of a list.
    if (notation.decimal == ',' && (mark == begin || mark + 1 == plain.size())) return std::nullopt;
    plain[mark] = '.';
  }
  const std::array<char, 3> separators = {other, '\'', ' '};
  const size_t first = plain.find_first_of(separators.data(), begin, notation.spaces ? 3 : 2);
  const char thousands = first < end ? plain[first] : '\0';
  if (thousands != '\0' && !Ungroup(plain, begin, end, thousands)) return std::nullopt;
  const std::optional<Number> number = ParseNumber(plain);
  return number ? std::optional(CellNumber{*number, thousands}) : std::nullopt;
}

bool IsMissing(std::string_view text) {
  constexpr auto kMarks = std::to_array<std::string_view>(
      {"",       "na",     "n/a",  "n.a.", "n.a", "n.d.",    "n/d",   "k.a.", "<na>",
       "#n/a",   "#nv",    "null", "none", "nil", "missing", "\\n",   "-",    "--",
       "\u2013", "\u2014", "?",    ".",    "..",  "...",     "\u2026"});
  const auto is_it = [&](std::string_view mark) { return absl::EqualsIgnoreCase(text, mark); };
  return std::ranges::any_of(kMarks, is_it) ||
         (text.starts_with('#') && (text.ends_with('!') || text.ends_with('?')));
}

bool IsExcuse(std::string_view text) {
  constexpr auto kWords = std::to_array<std::string_view>(
      {"err", "error", "fail", "failed", "invalid", "unknown", "undefined", "overflow", "timeout",
       "nd", "nat", "no data", "nodata", "empty", "tbd"});
  const auto is_it = [&](std::string_view word) { return absl::EqualsIgnoreCase(text, word); };
  return std::ranges::any_of(kWords, is_it) || text.starts_with("Err:");
}

bool IsName(std::string_view cell) {
  const std::string text = InAscii(cell);
  if (IsMissing(text)) return false;
  // A spreadsheet fills a cell with these when its number does not fit.
  if (text.size() > 1 && text.find_first_not_of('#') == kNone) return false;
  const auto digits = std::ranges::count_if(text, absl::ascii_isdigit);
  if (digits == 0) return true;
  // A letter beyond ASCII is known by its first byte, which signs such as € and £ do not share.
  const auto letters = std::ranges::count_if(text, [](char c) {
    const auto byte = static_cast<uint8_t>(c);
    return absl::ascii_isalpha(byte) || (byte >= 0xc3 && byte != 0xe2);
  });
  if (letters == 0) return false;
  const char first = text[text.find_first_not_of("+-.($<>~=\"' ")];
  if (absl::ascii_isdigit(first)) return letters > 3 && letters >= digits;
  return letters > 1 || (!absl::StrContains(text, '.') && !absl::StrContains("Ool", first));
}

bool HasNumberInIt(std::string_view text) {
  for (const std::string_view word : absl::StrSplit(text, absl::ByAnyChar(" :="))) {
    if (ParseCell(word, {'.'}) || ParseCell(word, {','})) return true;
  }
  return false;
}

}  // namespace tensord::files
