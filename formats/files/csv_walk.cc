#include "formats/files/csv_walk.h"

#include "kernels/tensor/error.h"

namespace tensord::files {

std::string TableWalk::Where() const {
  return absl::StrCat("line ", line_, ", column ", column_, ": ", Show(cell_.text));
}

void TableWalk::MakeUpRows(int64_t count) {
  rows_ += count;
  made_up_ += count * layout_.width;
}

// Between two rows, a line of bare delimiters may be a row whose values are all missing. So may a
// blank line if there is only one column.
absl::Status TableWalk::SettleGap() {
  Lines blank = std::exchange(gap_blank_, {});
  const Lines empty = std::exchange(gap_empty_, {});
  const bool one_column = layout_.width == 1 && layout_.first_column == 0;
  if (rows_ > 0 && one_column && layout_.missing) MakeUpRows(std::exchange(blank, {}).count);
  const bool doubtful = (empty.count > 0 && (rows_ > 0 || layout_.has_header)) ||
                        (blank.count > 0 && rows_ > 0 && one_column);
  if (doubtful && !layout_.skip_empty_rows) {
    return Invalid(
        "line ", empty.count > 0 ? empty.first : blank.first,
        empty.count > 0 ? " has only empty cells" : " is blank",
        ", which may stand for a row without values; --missing nan keeps such rows, and ",
        "--missing skip leaves them out");
  }
  blank_.Add(blank);
  empty_.Add(empty);
  return absl::OkStatus();
}

absl::StatusOr<bool> TableWalk::StartRow() {
  using Line = CellScanner::Line;
  while (true) {
    line_ = scanner_.cursor().line();
    column_ = 0;
    const Line kind = scanner_.StartLine();
    if (kind == Line::kEnd) {
      TD_RETURN_IF_ERROR(scanner_.cursor().status());
      empty_.Add(std::exchange(gap_empty_, {}));
      return false;
    }
    if (kind == Line::kComment) {
      comments_.Add({1, line_});
    } else if (line_ < layout_.body_line) {
      for (cell_.last = kind != Line::kRow; !cell_.last;) TD_RETURN_IF_ERROR(scanner_.Next(cell_));
    } else if (kind == Line::kBlank) {
      gap_blank_.Add({1, line_});
    } else if (kind == Line::kOnlyDelimiters && !layout_.missing) {
      gap_empty_.Add({1, line_});
    } else {
      TD_RETURN_IF_ERROR(SettleGap());
      in_row_ = kind == Line::kRow;
      rows_ += in_row_;
      MakeUpRows(in_row_ ? 0 : 1);
      return true;
    }
  }
}

absl::Status TableWalk::Ragged() {
  const int64_t expected = layout_.first_column + layout_.width;
  int64_t cells = column_;
  const std::string lone = cell_.text;
  for (int64_t column = column_ + 1; !cell_.last; ++column) {
    TD_RETURN_IF_ERROR(scanner_.Next(cell_));
    if (!cell_.text.empty()) cells = column;
  }
  return Invalid("line ", line_, " has ",
                 cells == 1 ? "only the cell " + Show(lone) : absl::StrCat(cells, " cells"),
                 ", but line ", layout_.width_line, " has ", expected,
                 expected == 1 ? " cell" : " cells",
                 cells > expected && layout_.width_line == layout_.first_line && rows_ == 2
                     ? absl::StrCat("; if that is a title, give --skip-rows ", line_ - 1)
                     : "");
}

absl::StatusOr<bool> TableWalk::Next() {
  const int64_t end = layout_.first_column + layout_.width;
  while (true) {
    if (made_up_ > 0) {
      --made_up_;
      cell_.text.clear();
      return true;
    }
    if (!in_row_) {
      TD_ASSIGN_OR_RETURN(const bool found, StartRow());
      if (!found) return false;
      continue;
    }
    TD_RETURN_IF_ERROR(scanner_.Next(cell_));
    ++column_;
    in_row_ = !cell_.last;
    if (column_ > end ? !cell_.text.empty() : cell_.last && column_ < end) return Ragged();
    if (layout_.skip_empty_rows && column_ == 1 && cell_.last && cell_.text.empty()) {
      --rows_;
      empty_.Add({1, line_});
    } else if (column_ > layout_.first_column) {
      if (column_ <= end) return true;
    } else if (column_ > layout_.label_columns && !cell_.text.empty()) {
      return Invalid(Where(),
                     " is in a column that the first rows leave empty; --missing nan keeps ",
                     "that column");
    }
  }
}

void TableWalk::AddNotes(std::vector<std::string>& notes) const {
  const auto add = [&](Lines lines, std::string_view kind, std::string_view advice) {
    if (lines.count == 0) return;
    notes.push_back(absl::StrCat(
        "line ", lines.first, ": skipped ", kind,
        lines.count > 1 ? absl::StrCat(", and ", lines.count - 1, " more") : "", advice));
  };
  add(comments_, "a comment", "");
  add(blank_, "a blank line", "");
  add(empty_, "a row of empty cells", "; --missing nan keeps such rows");
}

}  // namespace tensord::files
