// What the first rows of a table look like when they are cut at some delimiter.
#ifndef TENSORD_FORMATS_FILES_CSV_SAMPLE_H_
#define TENSORD_FORMATS_FILES_CSV_SAMPLE_H_

#include "formats/files/csv_layout.h"

namespace tensord::files {

struct SampleRow {
  int64_t line = 0;
  int64_t next_line = 0;
  std::string shown;
  std::string corner;  // Its very first cell.
  // These count from the first column, and all below them from the first after the labels.
  int64_t cells = 0;
  int64_t used = 0;    // Up to the last cell that is not empty.
  int64_t indent = 0;  // Up to the first.

  int64_t numbers = 0;  // In any notation.
  int64_t integers = 0;
  int64_t names = 0;
  int64_t excuses = 0;  // Among the names.
  int64_t others = 0;   // Neither, nor missing.
  int64_t quoted = 0;
  bool counts = true;       // Its cells that are not empty are 0, 1, 2 and so on.
  bool one_number = false;  // The whole line could be one: 1,5 or 12 345.
  bool odd_zero = false;    // As that would leave when cut: -0,5 or 1,05.

  bool all_numbers() const { return numbers > 0 && names == 0 && others == 0; }
};

struct Sample {
  char delimiter = ',';
  std::vector<SampleRow> rows;
  absl::Status status;  // Why there are no more, if not for the end.

  bool has_quotes() const;
};

Sample TakeSample(const FilePtr& file, const CsvLayout& layout, char delimiter);

// With the delimiter that makes the most rows of numbers.
Sample TakeBestSample(const FilePtr& file, const CsvLayout& layout);

}  // namespace tensord::files

#endif  // TENSORD_FORMATS_FILES_CSV_SAMPLE_H_
