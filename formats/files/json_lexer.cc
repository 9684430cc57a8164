#include "formats/files/json_lexer.h"

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"

namespace tensord::files {
namespace {

constexpr size_t kLongestScalar = 4096;

bool InWord(int c) {
  return c > ' ' && c != ',' && c != ':' && c != '[' && c != ']' && c != '{' && c != '}' &&
         c != '"' && c != '/' && c != '#';
}

}  // namespace

int JsonLexer::Peek() {
  int c = cursor_.Peek();
  for (; c == ' ' || c == '\n' || c == '\t'; c = cursor_.Peek()) cursor_.Get();
  return c;
}

bool JsonLexer::Take(char token) { return Peek() == token && cursor_.Get() == token; }

absl::Status JsonLexer::Expect(char token, std::string_view wanted) {
  return Take(token) ? absl::OkStatus() : Unexpected(wanted);
}

absl::Status JsonLexer::ExpectEnd() {
  if (Peek() == Cursor::kEnd) return cursor_.status();
  return Error(cursor_.ShowLine(), " follows the end of the JSON; rows need commas between them, ",
               "and brackets around them all");
}

absl::Status JsonLexer::Unexpected(std::string_view wanted) {
  const int c = Peek();
  if (c == Cursor::kEnd) return Error("it ends where ", wanted, " should come, so it is cut short");
  return Error(wanted, " should come before ", cursor_.ShowLine(),
               c == '/' || c == '#' ? "; JSON has no comments"
               : c == '\''          ? "; JSON has double quotes only"
                                    : "");
}

absl::Status JsonLexer::Scalar(std::string& text) {
  text.clear();
  if (Peek() == '"') {
    return String([&](std::string_view piece) {
      text = piece;
      return text.size() > kLongestScalar ? Error(Show(text), " is too long") : absl::OkStatus();
    });
  }
  while (InWord(cursor_.Peek())) {
    text += static_cast<char>(cursor_.Get());
    if (text.size() > kLongestScalar) return Error(Show(text), " is too long");
  }
  return text.empty() ? Unexpected("a value") : absl::OkStatus();
}

absl::Status JsonLexer::Escape(std::string& text) {
  constexpr std::string_view kLetters = "\"\\/bfnrt";
  constexpr std::string_view kMeanings = "\"\\/\b\f\n\r\t";
  const std::string_view ahead = cursor_.Ahead(11);
  const size_t simple = ahead.empty() ? std::string_view::npos : kLetters.find(ahead[0]);
  size_t length = 1;
  if (simple != std::string_view::npos) {
    text += kMeanings[simple];
  } else {
    uint32_t code = 0;
    uint32_t low = 0;
    length = 5;
    const bool valid = ahead.starts_with('u') && absl::SimpleHexAtoi(ahead.substr(1, 4), &code);
    if (code >> 10 == 0x36 && ahead.size() == 11 && ahead.substr(5, 2) == "\\u" &&
        absl::SimpleHexAtoi(ahead.substr(7), &low) && low >> 10 == 0x37) {
      code = 0x10000 + ((code & 0x3ff) << 10) + (low & 0x3ff);
      length = 11;
    }
    std::string character;
    if (!valid || !absl::CUnescape(absl::StrFormat("\\U%08x", code), &character)) {
      return Error("a string has a backslash that begins no escape");
    }
    text += character;
  }
  while (length-- > 0) cursor_.Get();
  return absl::OkStatus();
}

absl::Status JsonLexer::String(absl::FunctionRef<absl::Status(std::string_view)> take) {
  TD_RETURN_IF_ERROR(Expect('"', "a string in quotes"));
  std::string piece;
  for (int c = cursor_.Peek(); c != '"'; c = cursor_.Peek()) {
    if (c == '\n' || c == Cursor::kEnd) return Error("a string has no closing quote");
    cursor_.Get();
    if (c == '\\') {
      TD_RETURN_IF_ERROR(Escape(piece));
    } else {
      piece += static_cast<char>(c);
    }
    if (piece.size() > kPieceBytes) {
      TD_RETURN_IF_ERROR(take(std::string_view(piece).substr(0, kPieceBytes)));
      piece.erase(0, kPieceBytes);
    }
  }
  cursor_.Get();
  return take(piece);
}

absl::Status JsonLexer::SkipValue() {
  if (const int c = Peek(); c != '[' && c != '{' && c != '"') {
    std::string word;
    return Scalar(word);
  }
  const int64_t first = line();
  int64_t depth = 0;
  do {
    const int c = cursor_.Peek();
    if (c == Cursor::kEnd) {
      return Error("it ends before the bracket of line ", first, " is closed, so it is cut short");
    }
    if (c == '"') {
      TD_RETURN_IF_ERROR(String([](std::string_view) { return absl::OkStatus(); }));
    } else {
      cursor_.Get();
      depth += (c == '[' || c == '{') - (c == ']' || c == '}');
    }
  } while (depth > 0);
  return absl::OkStatus();
}

}  // namespace tensord::files
