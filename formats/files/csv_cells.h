// The cells of a table, and what one of them can be.
#ifndef TENSORD_FORMATS_FILES_CSV_CELLS_H_
#define TENSORD_FORMATS_FILES_CSV_CELLS_H_

#include "formats/files/number.h"
#include "formats/files/text.h"

namespace tensord::files {

// Delimiters besides plain characters.
inline constexpr char kBlanks = ' ';  // Any run of spaces and tabs.
inline constexpr char kNoDelimiter = '\n';

struct Cell {
  std::string text;  // Without its quotes, or blanks around it.
  bool quoted = false;
  bool last = false;  // Of its row.
};

// A cell at a time, so that no row need fit in memory.
class CellScanner {
 public:
  enum class Line : uint8_t { kEnd, kBlank, kOnlyDelimiters, kComment, kRow };

  CellScanner(Cursor cursor, char delimiter) : cursor_(std::move(cursor)), delimiter_(delimiter) {}

  // Passes over the next line, unless it is a row: that is for Next to read, to its last cell.
  Line StartLine();
  absl::Status Next(Cell& cell);

  Cursor& cursor() { return cursor_; }

 private:
  bool IsPadding(int c) const {
    return (c == ' ' || c == '\t') && (c != delimiter_ || delimiter_ == kBlanks);
  }
  void SkipPadding();
  absl::Status ReadQuoted(std::string& text);

  Cursor cursor_;
  char delimiter_;
};

struct Notation {
  char decimal = '.';  // Thousands may be set apart by the other of '.' and ','.
  // Or by plain spaces, as they always may by apostrophes and by spaces that do not break.
  bool spaces = false;

  Notation Other() const { return {decimal == '.' ? ',' : '.', spaces}; }
};

struct CellNumber {
  Number number;
  char thousands = 0;  // The separator that it has, if any.
};

std::optional<CellNumber> ParseCell(std::string_view text, Notation notation);

// Empty, or what programs write for no value: NA, null, #DIV/0!.
bool IsMissing(std::string_view text);

// A word that may stand where a value failed, but may also name a column: error, timeout.
bool IsExcuse(std::string_view text);

// Of text that is not a number: whether it could head a column, unlike "1.5x", "$3" or "O.5".
bool IsName(std::string_view cell);

// As a word of its own: "about 3", "12 metres".
bool HasNumberInIt(std::string_view text);

}  // namespace tensord::files

#endif  // TENSORD_FORMATS_FILES_CSV_CELLS_H_
