#ifndef TENSORD_FORMATS_FILES_CSV_WALK_H_
#define TENSORD_FORMATS_FILES_CSV_WALK_H_

#include "formats/files/csv_layout.h"

namespace tensord::files {

// The cells of a table that are its elements, in order. Every row is held to the layout.
class TableWalk {
 public:
  TableWalk(const FilePtr& file, CsvLayout layout)
      : layout_(std::move(layout)), scanner_(Cursor(file, layout_.start), layout_.delimiter) {}

  // False after the last.
  absl::StatusOr<bool> Next();

  const Cell& cell() const { return cell_; }
  int64_t line() const { return line_; }
  int64_t column() const { return column_; }  // From 1, as a spreadsheet would count.
  // `line 3, column 2: "1.5"`.
  std::string Where() const;

  const CsvLayout& layout() const { return layout_; }
  int64_t rows() const { return rows_; }
  // What was passed over, once the walk has ended.
  void AddNotes(std::vector<std::string>& notes) const;

 private:
  struct Lines {
    int64_t count = 0;
    int64_t first = 0;

    void Add(Lines more) {
      if (count == 0) first = more.first;
      count += more.count;
    }
  };

  // False at the end. May instead leave cells to be made up.
  absl::StatusOr<bool> StartRow();
  absl::Status SettleGap();
  void MakeUpRows(int64_t count);
  absl::Status Ragged();

  CsvLayout layout_;
  CellScanner scanner_;
  Cell cell_;
  bool in_row_ = false;
  int64_t line_ = 0;
  int64_t column_ = 0;
  int64_t rows_ = 0;
  int64_t made_up_ = 0;          // Empty cells yet to be given for empty rows.
  Lines gap_blank_, gap_empty_;  // Since the last row.
  Lines blank_, empty_, comments_;
};

}  // namespace tensord::files

#endif  // TENSORD_FORMATS_FILES_CSV_WALK_H_
