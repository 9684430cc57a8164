// The tokens of JSON, each with its line.
//
// JSON libraries do not serve here: they build a tree or push events, where a tensor larger than
// memory must be pulled; they give no line for a value; and they refuse the NaN that Python writes.
#ifndef TENSORD_FORMATS_FILES_JSON_LEXER_H_
#define TENSORD_FORMATS_FILES_JSON_LEXER_H_

#include "absl/functional/function_ref.h"
#include "formats/files/text.h"
#include "kernels/tensor/error.h"

namespace tensord::files {

class JsonLexer {
 public:
  explicit JsonLexer(Cursor cursor) : cursor_(std::move(cursor)) {}

  // The first character of the next token, or Cursor::kEnd.
  int Peek();
  bool Take(char token);
  // `wanted` describes it for the message.
  absl::Status Expect(char token, std::string_view wanted);
  absl::Status ExpectEnd();

  // A string without its quotes and escapes, or a bare word such as 1.5 or null.
  absl::Status Scalar(std::string& text);
  // A string of any length, piece by piece. All but the last have kPieceBytes.
  absl::Status String(absl::FunctionRef<absl::Status(std::string_view)> take);
  // Only its brackets are checked.
  absl::Status SkipValue();

  // Says what comes next, and that `wanted` should.
  absl::Status Unexpected(std::string_view wanted);
  template <typename... Parts>
  absl::Status Error(const Parts&... parts) const {
    return cursor_.status().ok() ? Invalid("line ", line(), ": ", parts...) : cursor_.status();
  }

  int64_t line() const { return cursor_.line(); }
  Cursor::Position position() const { return cursor_.position(); }

 private:
  absl::Status Escape(std::string& text);

  Cursor cursor_;
};

}  // namespace tensord::files

#endif  // TENSORD_FORMATS_FILES_JSON_LEXER_H_
