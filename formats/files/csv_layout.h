// Where a table's numbers are, as its first rows and the user's options tell.
#ifndef TENSORD_FORMATS_FILES_CSV_LAYOUT_H_
#define TENSORD_FORMATS_FILES_CSV_LAYOUT_H_

#include "formats/files/csv_cells.h"
#include "formats/files/reader.h"

namespace tensord::files {

struct CsvLayout {
  Cursor::Position start;  // After a sep= line, and the lines that the user skips.
  int64_t body_line = 0;   // Rows before it are titles and headers.
  int64_t first_line = 0;  // Of the first row of numbers.
  bool has_header = false;
  char delimiter = ',';
  int64_t label_columns = 0;  // These come first, and are not read.
  int64_t first_column = 0;   // Any between those and this one must be empty.
  int64_t width = 0;          // Any after these must be empty.
  int64_t width_line = 0;     // A line that has them all.

  char decimal = '\0';    // Unless it has yet to be found.
  char thousands = '\0';  // If the user gave it.
  bool spaces_in_numbers = false;
  std::optional<Number> missing;
  bool skip_empty_rows = false;

  std::vector<std::string> notes;
};

absl::StatusOr<CsvLayout> FindLayout(const FilePtr& file, const CsvOptions& options);

}  // namespace tensord::files

#endif  // TENSORD_FORMATS_FILES_CSV_LAYOUT_H_
