// The numbers of a table: how they are written, and what they are.
#include "absl/strings/match.h"
#include "formats/files/archive.h"
#include "formats/files/csv_walk.h"
#include "kernels/tensor/error.h"

namespace tensord::files {
namespace {

std::string_view MarkName(char mark) { return mark == ',' ? "comma" : "point"; }

absl::Status Ambiguous(std::string_view where, char mark) {
  const std::string_view text(&mark, 1);
  return Invalid(where, " may have a decimal ", MarkName(mark), " or a thousands separator; give ",
                 "--decimal ", text, " or --thousands ", text);
}

struct FoundNotation {
  Notation notation;
  std::string evidence;  // The cell that showed it, if one did.
};

// By the first cell that can be read in only one way, unlike 1,234 and 1.234.
absl::StatusOr<FoundNotation> FindNotation(TableWalk walk, std::vector<std::string>& notes) {
  const CsvLayout& layout = walk.layout();
  const Notation point = {'.', layout.spaces_in_numbers};
  if (layout.decimal != '\0') return FoundNotation{{layout.decimal, point.spaces}};
  std::string with_comma;
  std::string with_point;
  // Bits of column numbers, wrapped around.
  uint64_t with_integers = 0;
  uint64_t with_points = 0;
  // An error is left to the next pass, which may find an earlier one.
  absl::StatusOr<bool> found;
  while ((found = walk.Next()).value_or(false)) {
    const std::string& text = walk.cell().text;
    const uint64_t column = uint64_t{1} << (walk.column() % 64);
    if (text.find_first_of(".,") == std::string::npos) {
      if (!IsMissing(text)) with_integers |= column;
      continue;
    }
    const bool by_point = ParseCell(text, point).has_value();
    const bool by_comma = ParseCell(text, point.Other()).has_value();
    // Among commas, a bare 1.234 is from a program that writes decimal points.
    const bool bare = layout.delimiter == ',' && layout.width > 1 && !walk.cell().quoted;
    if (by_point && (!by_comma || bare)) return FoundNotation{point, walk.Where()};
    if (by_comma && !by_point) {
      notes.push_back(walk.Where() + " is read with a decimal comma");
      return FoundNotation{point.Other(), walk.Where()};
    }
    std::string& first = absl::StrContains(text, ',') ? with_comma : with_point;
    if (by_point && first.empty()) first = walk.Where();
    if (by_point) with_points |= column;
  }
  if (!found.ok()) return FoundNotation{point};
  if (!with_comma.empty()) return Ambiguous(with_comma, ',');
  // 950 above 1.200 looks like thousands, and 1.250 above 1.200 does not.
  if (!with_point.empty() && (layout.delimiter == ';' || (with_integers & with_points) != 0)) {
    return Ambiguous(with_point, '.');
  }
  if (!with_point.empty() && with_integers != 0) {
    notes.push_back(with_point + " is read with a decimal point; else give --thousands .");
  }
  return FoundNotation{point};
}

absl::Status NotANumber(const TableWalk& walk, const FoundNotation& found) {
  const CsvLayout& layout = walk.layout();
  const std::string& text = walk.cell().text;
  if (IsMissing(text)) {
    return Invalid(text.empty()
                       ? absl::StrCat("line ", walk.line(), ", column ", walk.column(), " is empty")
                       : walk.Where() + " marks a missing value",
                   "; --missing nan, or another number, fills such cells");
  }
  const Notation other = found.notation.Other();
  if (ParseCell(text, other)) {
    return Invalid(walk.Where(), " is written for a decimal ", MarkName(other.decimal), ", but ",
                   found.evidence.empty() ? "the file is read" : found.evidence + " is written",
                   " for a decimal ", MarkName(found.notation.decimal));
  }
  std::string advice;
  if (ParseCell(text, {'.', true}) || ParseCell(text, {',', true})) {
    advice = "; if the space marks thousands, give --thousands space";
  } else {
    if (!layout.has_header && (walk.rows() == 1 || (walk.rows() == 2 && IsName(text)))) {
      advice = absl::StrCat("; if the line is a header, give --skip-rows ", walk.line());
    }
    if (walk.rows() == 1 && walk.column() == layout.first_column + 1 && layout.width > 1) {
      absl::StrAppend(&advice, "; if the column holds labels, give --skip-columns ", walk.column());
    } else if (walk.rows() == 1 && layout.has_header && layout.width > 1) {
      advice = "; only leading columns can be skipped, so take others out first, as with cut";
    }
  }
  return Invalid(walk.Where(), " is not a number", advice);
}

std::optional<CellNumber> ReadCell(const TableWalk& walk, Notation notation) {
  const Cell& cell = walk.cell();
  notation.spaces = notation.spaces || cell.quoted;
  const std::optional<CellNumber> parsed = ParseCell(cell.text, notation);
  if (parsed || !walk.layout().missing || !IsMissing(cell.text)) return parsed;
  return CellNumber{*walk.layout().missing};
}

// Checks every cell, and finds the dtype and the shape.
absl::Status Survey(TableWalk walk, const FoundNotation& found, std::optional<DType> dtype,
                    Elements& elements) {
  const CsvLayout& layout = walk.layout();
  Census census(dtype);
  std::string grouped;
  // Beside 1,5 a cell such as 1.234 may be a slip. Only one such as 1.234,5 shows that it is not.
  std::string doubtful;
  bool proven = layout.thousands != '\0';
  while (true) {
    TD_ASSIGN_OR_RETURN(const bool more, walk.Next());
    if (!more) break;
    const std::optional<CellNumber> parsed = ReadCell(walk, found.notation);
    if (!parsed) return NotANumber(walk, found);
    TD_RETURN_IF_ERROR(census.Add(parsed->number, [&] {
      return walk.Where() + (IsMissing(walk.cell().text) ? ", filled by --missing," : "");
    }));
    if (parsed->thousands != '\0' && grouped.empty()) grouped = walk.Where();
    if (parsed->thousands == found.notation.Other().decimal && !proven) {
      proven = !ParseCell(walk.cell().text, found.notation.Other());
      if (doubtful.empty()) doubtful = walk.Where();
    }
  }
  if (!doubtful.empty() && !proven) {
    const std::string mark(1, found.notation.Other().decimal);
    return Invalid(doubtful, " has a ", MarkName(mark[0]), ", but the file's decimal mark is a ",
                   MarkName(found.notation.decimal), "; if it marks thousands, give --thousands ",
                   mark);
  }
  if (!grouped.empty() && layout.thousands == '\0') {
    elements.notes.push_back(grouped + " is read as one number, with its thousands set apart");
  }
  walk.AddNotes(elements.notes);
  elements.shape = layout.width == 1 ? Shape{walk.rows()} : Shape{walk.rows(), layout.width};
  TD_ASSIGN_OR_RETURN(elements.dtype, census.Finish(elements.notes));
  return absl::OkStatus();
}

class Csv final : public Archive {
 public:
  explicit Csv(FilePtr file) : file_(std::move(file)) {}

  absl::StatusOr<Elements> Read(size_t, const ReadOptions& options) const override {
    TD_ASSIGN_OR_RETURN(CsvLayout layout, FindLayout(file_, options.csv));
    Elements elements{.dtype_is_guessed = !options.dtype, .notes = std::exchange(layout.notes, {})};
    TableWalk walk(file_, std::move(layout));
    TD_ASSIGN_OR_RETURN(const FoundNotation found, FindNotation(walk, elements.notes));
    TD_RETURN_IF_ERROR(Survey(walk, found, options.dtype, elements));
    elements.next = [walk = std::move(walk), notation = found.notation, dtype = elements.dtype](
                        char* into, size_t count) mutable -> absl::Status {
      for (size_t i = 0; i < count; i += SizeOf(dtype)) {
        TD_ASSIGN_OR_RETURN(const bool more, walk.Next());
        const std::optional<CellNumber> parsed = ReadCell(walk, notation);
        if (!more || !parsed || !StoreNumber(parsed->number, dtype, into + i).ok()) {
          return ChangedWhileRead();
        }
      }
      return absl::OkStatus();
    };
    return elements;
  }

 private:
  FilePtr file_;
};

}  // namespace

ArchivePtr OpenCsv(FilePtr file) { return std::make_shared<Csv>(std::move(file)); }

}  // namespace tensord::files
